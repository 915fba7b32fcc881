"""Parses the clauses that request a visual search explicitly: `scenefind` and OpenSearch's `neural`."""

from base64 import b64decode
from contextlib import suppress
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from scenefind.errors import InputError
from scenefind.gateway.visual_query import VisualQuery
from scenefind.query.parsing.normalization import normalize_query
from scenefind.schemas.json_types import Json
from scenefind.schemas.search import MAX_HITS

EXPLICIT_CLAUSE_TYPES = ("scenefind", "neural")
_DEFAULT_NEURAL_K = 10


class ExplicitClause(BaseModel):
    """The options of a `scenefind` clause. The field names are its JSON keys."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    query: str | None = None
    image: str | None = None
    k: int | None = Field(None, ge=1, le=MAX_HITS)
    cut_off: bool = True
    min_score: float = 0
    filter: Json | None = None
    boost: float = Field(1, ge=0)
    name: str | None = Field(None, alias="_name")

    @model_validator(mode="after")
    def _validate_query_or_image(self) -> Self:
        if (self.query is None) == (self.image is None):
            raise ValueError("specify either a text or an image")
        return self

    def build_query(self) -> VisualQuery:
        """Return the clause's query. Raises `InputError` for an invalid text or invalid base64."""
        if self.query is not None:
            return VisualQuery(normalize_query(self.query))
        _, _, encoded_image = str(self.image).rpartition(",")  # A comma ends the header of a data URI.
        with suppress(ValueError):
            if image := b64decode("".join(encoded_image.split()), validate=True):
                return VisualQuery(image=image)
        raise InputError("The image must be a base64-encoded image file or a data URI.")


def parse_explicit_clause(clause_type: str, options: Any) -> ExplicitClause:
    """Parse the clause `{clause_type: options}`. Raises `InputError` if `options` are invalid."""
    if clause_type == "neural":
        options = _convert_neural_options(options)
    try:
        return ExplicitClause.model_validate({"query": options} if isinstance(options, str) else options)
    except ValidationError as error:
        messages = (f"{'.'.join(map(str, detail['loc']))} {detail['msg']}".strip() for detail in error.errors())
        raise InputError(f"[{clause_type}] {'; '.join(messages)}") from None


def _convert_neural_options(options_by_field: Any) -> Json:
    """Return the `scenefind` options for a `neural` clause: the `k` nearest documents, with no threshold.

    The field name, the model and the tuning parameters are ignored.
    """
    has_one_field = isinstance(options_by_field, dict) and len(options_by_field) == 1
    options = next(iter(options_by_field.values())) if has_one_field else None
    if not isinstance(options, dict):
        raise InputError('[neural] takes one field, as in {"neural": {"image": {"query_text": "a dog"}}}.')
    if "max_distance" in options:
        raise InputError("[neural] max_distance is not supported. Use min_score, which is from 0 to 1.")
    k = options.get("k", None if "min_score" in options else _DEFAULT_NEURAL_K)
    text = options.get("query_text") or None
    return {
        **{name: options[name] for name in ("min_score", "filter", "boost", "_name") if name in options},
        "query": text,
        "image": None if text else options.get("query_image"),
        "k": min(k, MAX_HITS) if isinstance(k, int) else k,
        "cut_off": False,
    }
