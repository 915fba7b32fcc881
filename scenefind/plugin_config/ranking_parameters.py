"""Constants of the ranking formula. They depend on the encoder."""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class ScoreWeights:
    """The weights for one type of query. `ranking.formula` combines them."""

    sentence: float
    hub: float
    fragments: float
    midpoint: float
    """The weighted sum at which a hit scores 0.5."""
    slope: float
    multi_fragment_offset: float = 0
    """Added to the sum if there are several fragments, because each is independent evidence."""
    video_offset: float = 0
    """Added to a video's sum, because a frame shows less of a sentence than a photo does."""
    video_hub: float = 0
    """Extra weight of a video's hub bias relative to `mean_hub_bias`, because videos vary more than photos."""
    follows_score_shift: bool = False
    """Whether `midpoint` moves with the `score_shift` of a W."""

    def shift_midpoint(self, score_shift: float) -> Self:
        """Return these weights for a W that scores a true pair `score_shift` higher than expected."""
        return replace(self, midpoint=self.midpoint + score_shift) if self.follows_score_shift else self


@dataclass(frozen=True)
class RankingParameters:
    """The ranking constants of one encoder. A fragment score is a cosine similarity to a centered phrase."""

    list_weights: ScoreWeights
    scene_weights: ScoreWeights
    negation_only_weights: ScoreWeights
    """For a query that has only negated fragments."""
    image_weights: ScoreWeights
    """For a search by image."""
    top_k_mean_weight: float
    """The weight of the mean of the top four regions in a fragment score. The top region has the remainder."""
    presence_threshold: float
    """The fragment score around which the evidence for a fragment saturates."""
    negation_threshold: float
    """The score around which a negated fragment starts to penalize an image."""
    softplus_beta: float
    negation_weight: float
    positive_subtraction_weight: float
    """The multiple of the positive fragments' mean to subtract from a negated one, so a fork does not match "knife"."""
    mean_hub_bias: float
    context_seconds: float
    context_weight: float
    """The weight of the neighboring frames in the score of a moment."""
    min_set_quality: float
    """The self-similarity below which a fragment set is discarded."""
    set_weight: float
    set_scale: float
    set_offset: float
    """Scale and offset map a region's similarity to reference images onto the range of its similarity to a text."""

    def shift_midpoints(self, score_shift: float) -> Self:
        """Return these parameters with `ScoreWeights.shift_midpoint` applied to the weights of text queries."""
        return replace(
            self,
            list_weights=self.list_weights.shift_midpoint(score_shift),
            scene_weights=self.scene_weights.shift_midpoint(score_shift),
        )


SIGLIP2_RANKING = RankingParameters(
    list_weights=ScoreWeights(
        sentence=0.07, hub=0, fragments=1, midpoint=0.0035, slope=40, multi_fragment_offset=0.019
    ),
    scene_weights=ScoreWeights(
        sentence=1,
        hub=0.8,
        fragments=0.4,
        midpoint=0.06,
        slope=40,
        video_offset=0.025,
        video_hub=0.4,
        follows_score_shift=True,
    ),
    negation_only_weights=ScoreWeights(sentence=0, hub=0, fragments=0, midpoint=-0.025, slope=40),
    image_weights=ScoreWeights(sentence=1, hub=0, fragments=0, midpoint=0.7, slope=20),
    top_k_mean_weight=0.3,
    presence_threshold=0.25,
    negation_threshold=0.2,
    softplus_beta=25,
    negation_weight=24,
    positive_subtraction_weight=0.4,
    mean_hub_bias=0.044,
    context_seconds=8,
    context_weight=0.35,
    min_set_quality=0.07,
    set_weight=0.4,
    set_scale=0.62,
    set_offset=0.075,
)
# A W changes the hub bias, so `mean_hub_bias` does not apply.
SIGLIP2_PROJECTED_RANKING = replace(SIGLIP2_RANKING, scene_weights=replace(SIGLIP2_RANKING.scene_weights, video_hub=0))

# VGG's scores are scaled to a standard deviation of 0.03, whether they come from W or from fragment sets.
_VGG16_TEXT_WEIGHTS = ScoreWeights(sentence=1, hub=0.8, fragments=0.4, midpoint=0, slope=40, follows_score_shift=True)
VGG16_RANKING = RankingParameters(
    list_weights=_VGG16_TEXT_WEIGHTS,
    scene_weights=_VGG16_TEXT_WEIGHTS,
    negation_only_weights=SIGLIP2_RANKING.negation_only_weights,
    image_weights=ScoreWeights(sentence=1, hub=0, fragments=0, midpoint=0.5, slope=12),
    top_k_mean_weight=0.3,
    presence_threshold=0.12,
    negation_threshold=0.06,
    softplus_beta=60,
    negation_weight=60,
    positive_subtraction_weight=0,
    mean_hub_bias=0,
    context_seconds=8,
    context_weight=0.5,
    min_set_quality=0.07,
    set_weight=0.4,
    set_scale=0.3,
    set_offset=0,
)
