"""The table of profiles, and the settings that select and configure one.

A profile holds everything that differs between models. A library records its `ProfileConfig`, and is never queried or
extended with another. To add a SigLIP profile, add a record to `PROFILES` and run `scripts/build_phrase_bank.py NAME`.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Literal

from pydantic import Field, field_validator

from scenefind.errors import InputError
from scenefind.plugin_config.ranking_parameters import (
    SIGLIP2_PROJECTED_RANKING,
    SIGLIP2_RANKING,
    VGG16_RANKING,
    RankingParameters,
)
from scenefind.plugin_config.settings import SettingsSection
from scenefind.plugin_config.training_parameters import SIGLIP2_TRAINING, VGG16_TRAINING, TrainingParameters

_CONFIG_FIELD_BY_OPTION = {
    "pooling": "pooling",
    "text_vectors": "text_representation",
    "layer": "layer",
    "proposals": "proposals",
}


@dataclass(frozen=True, kw_only=True)
class ModelCheckpoint:
    """A checkpoint on the Hugging Face hub."""

    repo: str
    revision: str
    dim: int
    download_size: str
    """For progress messages."""
    image_size: int = 0
    """The side of the square input in pixels, or 0 if the model takes no images."""
    max_tokens: int = 0
    """The length of the text input, or 0 if the model takes no text."""

    @property
    def slug(self) -> str:
        """The name in encoder ids and cache directories."""
        return f"{self.repo.split('/')[-1]}-{self.revision[:8]}"


@dataclass(frozen=True)
class ProfileConfig:
    """A profile's name and the values of its options. An option that the profile does not accept is None."""

    profile: str
    _: KW_ONLY
    pooling: str = "average"
    text_representation: str | None = None
    layer: str | None = None
    proposals: int | None = None
    c3d_digest: str | None = None
    """A prefix of the SHA-256 digest of the C3D checkpoint. With None, video is embedded frame by frame."""

    @property
    def profile_config(self) -> "ProfileConfig":
        """A copy without the fields of a subclass."""
        return ProfileConfig(**{item.name: getattr(self, item.name) for item in fields(ProfileConfig)})


@dataclass(frozen=True, kw_only=True, eq=False)
class Profile:
    """A model, and all the data that depends on it."""

    default_config: ProfileConfig
    encoder_family: Literal["siglip", "classic"]
    checkpoint: ModelCheckpoint
    """The model that embeds images."""
    accepted_options: frozenset[str]
    """The fields of `ProfileSettings` that apply, other than `profile`."""
    has_joint_embedding: bool
    """Whether images and texts are comparable without a W."""
    phrase_bank_file: str | None
    """The file in `plugin_config/bank`. With None, rows have no concept tags, and phrases are not centered."""
    merged_token_counts: Mapping[int, int] = field(default_factory=dict)
    """By layer index, the number of tokens that a photo is merged to on a CPU. Compiled models depend on it."""

    ranking: RankingParameters
    projected_ranking: RankingParameters
    """Replaces `ranking` in a library that has a W."""
    training: TrainingParameters
    label_prompts: tuple[str, ...] = ("{}",)
    """Format strings. A label's vector is the mean of the vectors of these texts."""
    excluded_set_sources: frozenset[str] = frozenset()
    """The sources of fragment sets that a search does not use."""
    supports_baselines: bool = False
    """Whether `eval --baselines` applies. It needs an encoder whose text representation can be replaced."""

    @property
    def name(self) -> str:
        return self.default_config.profile


SIGLIP2 = ModelCheckpoint(
    repo="google/siglip2-base-patch16-224",
    revision="75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    dim=768,
    download_size="1.5 GB",
    image_size=224,
    max_tokens=64,
)
VGG16 = ModelCheckpoint(
    repo="timm/vgg16.tv_in1k",
    revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    dim=4096,
    download_size="550 MB",
    image_size=224,
)
MINILM = ModelCheckpoint(
    repo="sentence-transformers/all-MiniLM-L6-v2",
    revision="1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    dim=384,
    download_size="90 MB",
    max_tokens=256,
)

PROFILES = {
    profile.name: profile
    for profile in (
        Profile(
            default_config=ProfileConfig("default"),
            encoder_family="siglip",
            checkpoint=SIGLIP2,
            accepted_options=frozenset({"pooling"}),
            has_joint_embedding=True,
            phrase_bank_file="siglip2.safetensors",
            # Of 196 tokens. Merging in earlier layers loses too much accuracy.
            merged_token_counts={4: 174, 5: 150, 7: 128},
            ranking=SIGLIP2_RANKING,
            projected_ranking=SIGLIP2_PROJECTED_RANKING,
            training=SIGLIP2_TRAINING,
            label_prompts=("{}", "a photo of {}", "a video of {}"),
        ),
        Profile(
            default_config=ProfileConfig("classic", text_representation="sentences", layer="fc7_relu", proposals=19),
            encoder_family="classic",
            checkpoint=VGG16,
            accepted_options=frozenset({"pooling", "text_vectors", "layer", "proposals", "c3d_checkpoint"}),
            has_joint_embedding=False,
            # VGG's regions are too imprecise for concept tags.
            phrase_bank_file=None,
            ranking=VGG16_RANKING,
            projected_ranking=VGG16_RANKING,
            training=VGG16_TRAINING,
            # The library's captions are already in W or in the reference pool.
            excluded_set_sources=frozenset({"library"}),
            supports_baselines=True,
        ),
    )
}
DEFAULT_PROFILE = PROFILES["default"]


def get_profile(name: str) -> Profile:
    """Return the profile that a library records as `name`. Raises `InputError` if this version does not have it."""
    if name not in PROFILES:
        raise InputError(f"The profile {name!r} is from a newer scenefind. Upgrade this one.")
    return PROFILES[name]


class ProfileSettings(SettingsSection):
    """The profile and options of a new library, or those that `rebuild` changes. An unset field changes nothing."""

    profile: str | None = None
    pooling: Literal["average", "pyramid"] | None = None
    text_vectors: Literal["sentences", "words"] | None = None
    layer: Literal["fc6", "fc6_relu", "fc7", "fc7_relu"] | None = None
    proposals: int | None = Field(None, ge=0, le=100)
    c3d_checkpoint: str | None = Field(None, description="A path or URL, or 'none' for VGG-16 on frames")

    @field_validator("profile")
    @classmethod
    def _validate_profile_name(cls, name: str | None) -> str | None:
        if name is not None and name not in PROFILES:
            raise ValueError(f"expected {' or '.join(map(repr, PROFILES))}, not {name!r}")
        return name

    def apply_overrides(self, current_config: ProfileConfig) -> ProfileConfig:
        """Return `current_config` with these settings applied, except `c3d_checkpoint`, which has to be read first.

        A change of profile starts from that profile's defaults. Options that the profile does not accept are ignored.
        """
        profile = get_profile(self.profile or current_config.profile)
        config = current_config.profile_config if profile.name == current_config.profile else profile.default_config
        overrides = {
            field_name: getattr(self, option)
            for option, field_name in _CONFIG_FIELD_BY_OPTION.items()
            if option in profile.accepted_options and getattr(self, option) is not None
        }
        return replace(config, **overrides)


class ReferenceSettings(SettingsSection):
    """The source of the reference images for label-free search."""

    reference_library: str | None = Field(None, description="The library of captioned files for label-free search")


def validate_profile_flags(flags: Mapping[str, object], profile: Profile) -> None:
    """Raise `InputError` if `flags` sets an option that `profile` does not accept.

    Environment variables and the TOML file are not checked, because they may hold options for other libraries.
    """
    for option, value in flags.items():
        if value is not None and option != "profile" and option not in profile.accepted_options:
            names = " or ".join(name for name, other in PROFILES.items() if option in other.accepted_options)
            raise InputError(f"{option} belongs to the {names} profile, and this library's is {profile.name!r}.")
