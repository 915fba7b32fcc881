"""Draws a contact sheet of fragment sets."""

import math
from collections.abc import Callable
from contextlib import suppress

from PIL import Image, ImageDraw, ImageOps

from scenefind.errors import MediaError
from scenefind.media.decoder_pool import DecoderPool
from scenefind.schemas.fragment_set import FragmentSet
from scenefind.schemas.json_types import Json

_TILE_SIZE = 128
_COLUMN_COUNT = 10
_TITLE_HEIGHT = 30


def draw_contact_sheet(
    fragment_sets: list[tuple[str, FragmentSet | None]],
    load_thumbnail: Callable[[Json], bytes | None],
    decoders: DecoderPool,
) -> Image.Image:
    """Draw a title and a grid of members, densest first, for each (phrase, set) of `fragment_sets`.

    `load_thumbnail` takes a member's metadata. The tile of a missing or corrupt thumbnail is blank.
    """
    heights = [_compute_section_height(fragment_set) for _, fragment_set in fragment_sets]
    sheet = Image.new("RGB", (_TILE_SIZE * _COLUMN_COUNT, max(1, sum(heights))), "white")
    top = 0
    for (phrase, fragment_set), height in zip(fragment_sets, heights, strict=True):
        ImageDraw.Draw(sheet).text((6, top + 6), _format_title(phrase, fragment_set), "black", font_size=17)
        for index, metadata in enumerate(fragment_set.member_metadata if fragment_set else ()):
            if thumbnail := load_thumbnail(metadata):
                row, column = divmod(index, _COLUMN_COUNT)
                with suppress(MediaError):  # A restored backup can contain arbitrary bytes.
                    image = decoders.decode_photo(thumbnail, "", _TILE_SIZE).image
                    tile = ImageOps.fit(image, (_TILE_SIZE - 2, _TILE_SIZE - 2))
                    sheet.paste(tile, (column * _TILE_SIZE + 1, top + _TITLE_HEIGHT + row * _TILE_SIZE))
        top += height
    return sheet


def _compute_section_height(fragment_set: FragmentSet | None) -> int:
    member_count = len(fragment_set.member_metadata) if fragment_set else 0
    return _TITLE_HEIGHT + _TILE_SIZE * math.ceil(member_count / _COLUMN_COUNT)


def _format_title(phrase: str, fragment_set: FragmentSet | None) -> str:
    if fragment_set is None:
        return f"{phrase}: no set"
    title = f"{phrase}: {fragment_set.source}, quality {fragment_set.quality:.2f}"
    return title if fragment_set.is_usable else f"{title}, dropped"
