"""Test photos and videos that are generated from the bundled sample photos."""

import av
from PIL import Image

from scenefind.plugin_config.samples import list_sample_photos

COLLAGE_TILE_SIDE = 320


def load_sample_photo(stem):
    """Return a sample photo by its file stem, such as astronaut, chelsea (a cat), coffee, motorcycle_left or rocket."""
    return Image.open(next(path for path in list_sample_photos() if path.stem == stem)).convert("RGB")


def get_sample_name(stem):
    """Return the file name of a sample photo in the `sample_directory` fixture."""
    return next(f"{index:02}{path.suffix}" for index, path in enumerate(list_sample_photos()) if path.stem == stem)


def create_collage(*stems):
    """Return an image with the sample photos in one row of square tiles."""
    collage = Image.new("RGB", (COLLAGE_TILE_SIDE * len(stems), COLLAGE_TILE_SIDE))
    for index, stem in enumerate(stems):
        tile = load_sample_photo(stem).resize((COLLAGE_TILE_SIDE, COLLAGE_TILE_SIDE))
        collage.paste(tile, (COLLAGE_TILE_SIDE * index, 0))
    return collage


def write_video(path, scenes, rate=2, size=(320, 240)):
    """Write an H.264 video at `rate` frames per second. `scenes` are `(image, seconds)` pairs."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=rate, options={"preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = size
        for image, seconds in scenes:
            resized_image = image.resize(size)
            for _ in range(round(seconds * rate)):
                container.mux(stream.encode(av.VideoFrame.from_image(resized_image)))
        container.mux(stream.encode())


def create_crops(stem):
    """Return five crops of a sample photo, each 4/5 of its width and height: at the corners and the center."""
    image = load_sample_photo(stem)
    width, height = image.size
    offsets = [(0, 0), (1, 0), (0, 1), (1, 1), (0.5, 0.5)]
    return [image.crop((x * width / 5, y * height / 5, (x + 4) * width / 5, (y + 4) * height / 5)) for x, y in offsets]
