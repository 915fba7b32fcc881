"""Public-domain and CC0 photos from the scikit-image package, used for the sample library and int8 calibration."""

from importlib.metadata import distribution
from pathlib import Path

SAMPLE_FILE_NAMES = (
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "hubble_deep_field.jpg",
    "motorcycle_left.png",
    "page.png",
    "rocket.jpg",
)


def list_sample_photos() -> list[Path]:
    """Return the paths of `SAMPLE_FILE_NAMES`, without importing scikit-image."""
    data_directory = Path(str(distribution("scikit-image").locate_file("skimage/data")))
    return [data_directory / name for name in SAMPLE_FILE_NAMES]
