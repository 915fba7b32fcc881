"""Compares the shots that are stored for a video with its stated duration."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from scenefind.indexer.row_builder import build_features_keys
from scenefind.media.inputs import get_duration_tolerance
from scenefind.schemas.assets import Asset
from scenefind.schemas.features import Features
from scenefind.storage.store import Store

_MAX_LISTED_RANGES = 5
_MAX_SHOT_GAP_SECONDS = 0.5


def add_coverage_warning(store: Store, asset: Asset, encoder_id: str, prefetched_blobs: Mapping[str, bytes]) -> Asset:
    """Return `asset`, with the readable ranges added to `reason` if its shots clearly cover less than `duration`.

    Only stored features are read, so the result is the same for a copy, a moved file and a video split over jobs.
    """
    if asset.kind != "video" or not asset.duration:
        return asset
    ranges = _merge_ranges(_read_shot_ranges(store, build_features_keys(asset, encoder_id), prefetched_blobs))
    if asset.duration - sum(end - start for start, end in ranges) <= get_duration_tolerance(asset.duration):
        return asset
    cause = "truncated or damaged" if len(ranges) == 1 and ranges[0][0] == 0 else "damaged"
    range_text = ", ".join(f"{_format_time(start)}-{_format_time(end)} s" for start, end in ranges[:_MAX_LISTED_RANGES])
    if len(ranges) > _MAX_LISTED_RANGES:
        range_text += f" and {len(ranges) - _MAX_LISTED_RANGES} more ranges"
    warning = f"the video is {cause}: only {range_text or '0 s'} of {_format_time(asset.duration)} s can be decoded"
    return replace(asset, reason="; ".join(filter(None, [warning, asset.reason])))


def _read_shot_ranges(store: Store, keys: list[str], prefetched_blobs: Mapping[str, bytes]) -> Iterator[list[float]]:
    for blob in store.blobs.stream_blobs(keys, prefetched_blobs):
        if blob:
            yield from Features.from_bytes(blob).times[:, 1:].tolist()


def _merge_ranges(ranges: Iterable[list[float]]) -> list[list[float]]:
    merged_ranges: list[list[float]] = []
    for start, end in ranges:
        if merged_ranges and start - merged_ranges[-1][1] <= _MAX_SHOT_GAP_SECONDS:
            merged_ranges[-1][1] = max(end, merged_ranges[-1][1])
        else:
            merged_ranges.append([start, end])
    return merged_ranges


def _format_time(seconds: float) -> str:
    return f"{round(seconds, 1):g}"
