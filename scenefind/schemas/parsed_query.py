"""The result of parsing a text query."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ParsedQuery:
    """A sentence and its fragments."""

    sentence: str
    """The text without its negated phrases. It is empty if the query has only negated fragments."""
    positive_fragments: tuple[str, ...]
    negated_fragments: tuple[str, ...]
    is_list: bool
    """Whether the query lists concepts that must all be present, as opposed to describing a scene."""

    @property
    def all_fragments(self) -> tuple[str, ...]:
        """The positive fragments, then the negated ones. Fragment indices refer to this order."""
        return (*self.positive_fragments, *self.negated_fragments)
