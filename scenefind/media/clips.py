"""Clips of consecutive video frames, the input of the C3D motion model."""

from PIL import Image, ImageOps

from scenefind.media.frame_sampling import sample_frames
from scenefind.media.inputs import MediaInput, translate_decoder_errors
from scenefind.schemas.media_types import Frame, Shot

_CLIP_FRAME_COUNT = 16
_FRAME_RATE = 25
_SHORT_SIDE = 128
_CROP_SIDE = 112


def read_clip(source: MediaInput, shot: Shot, frame: Frame) -> Image.Image:
    """Return 16 center crops of 112 x 112 pixels around `frame`, sampled at 25 fps and stacked vertically.

    The clip stays within `shot`. If the shot is shorter than the clip, its last image is repeated.
    """
    duration = _CLIP_FRAME_COUNT / _FRAME_RATE
    start = max(shot.start, min(frame.time - duration / 2, shot.end - duration))
    end = min(start + duration, shot.end)
    with translate_decoder_errors("video"):
        samples = sample_frames(source, start, end, _SHORT_SIDE, interval=1 / _FRAME_RATE)
        images = [sample.to_image() for sample, _ in samples if sample] or [frame.image]

    clip = Image.new("RGB", (_CROP_SIDE, _CROP_SIDE * _CLIP_FRAME_COUNT))
    margin = (_SHORT_SIDE - _CROP_SIDE) // 2
    for index in range(_CLIP_FRAME_COUNT):
        square_image = ImageOps.fit(images[min(index, len(images) - 1)], (_SHORT_SIDE, _SHORT_SIDE))
        clip.paste(ImageOps.crop(square_image, margin), (0, _CROP_SIDE * index))
    return clip
