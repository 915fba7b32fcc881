"""A library with captions, and a mock of the web image search APIs."""

import pytest

from scenefind import Library
from tests.indexer.fragment_sets.image_search_server import run_image_search_server
from tests.sample_media import create_collage, create_crops, load_sample_photo


@pytest.fixture(scope="session")
def captioned_library(settings, engine, tmp_path_factory):
    """Five cats captioned "tibbles", five unrelated photos captioned "holiday", and two collages with no caption."""
    directory = tmp_path_factory.mktemp("captioned")
    unrelated_images = [load_sample_photo(name) for name in ("rocket", "coffee", "brick", "astronaut", "coins")]
    for caption, images in (("tibbles", create_crops("chelsea")), ("holiday", unrelated_images)):
        for index, image in enumerate(images):
            image.save(directory / f"{caption[0]}{index}.jpg")
            (directory / f"{caption[0]}{index}.txt").write_text(caption)
    create_collage("grass", "chelsea").save(directory / "x.jpg")
    create_collage("grass", "motorcycle_left").save(directory / "y.jpg")
    library = Library("captioned", settings, engine)
    library.index(directory)
    yield library
    library.delete()


@pytest.fixture
def search_server():
    with run_image_search_server() as server:
        yield server
