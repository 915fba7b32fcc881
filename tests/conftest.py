"""Fixtures for all test packages, and the automatic `unit` and `integration` markers."""

import shutil
import uuid
from contextlib import suppress

import pytest
from hypothesis import settings as hypothesis_settings
from PIL import ExifTags, Image

from scenefind import Library
from scenefind.errors import NotFoundError
from scenefind.plugin_config.samples import list_sample_photos
from tests.sample_media import create_collage, load_sample_photo, write_video

pytest_plugins = ["tests.services.fixtures"]
hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="Overwrite the files in tests/golden.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        uses_service = not {"settings", "valkey"}.isdisjoint(getattr(item, "fixturenames", ()))
        item.add_marker("integration" if uses_service or item.get_closest_marker("integration") else "unit")


@pytest.fixture
def create_library(settings, engine):
    """Return a factory of empty libraries, which are deleted after the test. Its keywords override settings."""
    libraries = []

    def create_empty_library(**overrides):
        library = Library(f"test-{uuid.uuid4().hex[:8]}", settings.model_copy(update=overrides), engine)
        libraries.append(library)
        return library

    yield create_empty_library
    for library in libraries:
        with suppress(NotFoundError):
            library.delete()


@pytest.fixture(scope="session")
def sample_directory(tmp_path_factory):
    """The sample photos, and `film.mp4`: 10 seconds each of the cat, the rocket and the coffee. It is read-only."""
    directory = tmp_path_factory.mktemp("samples")
    # The file names are numbers, so that only the images can match a query.
    for index, path in enumerate(list_sample_photos()):
        shutil.copy(path, directory / f"{index:02}{path.suffix}")
    write_video(directory / "film.mp4", [(load_sample_photo(name), 10) for name in ("chelsea", "rocket", "coffee")])
    return directory


@pytest.fixture(scope="session")
def samples(settings, engine, sample_directory):
    """A read-only library of `sample_directory`."""
    library = Library("samples", settings, engine)
    library.index(sample_directory)
    return library


@pytest.fixture(scope="session")
def collage_directory(tmp_path_factory):
    """Three collages of two objects, a wall with a small cup, and a photo with EXIF metadata. It is read-only."""
    directory = tmp_path_factory.mktemp("collages")
    create_collage("chelsea", "motorcycle_left").save(directory / "1.jpg")
    create_collage("chelsea", "coffee").save(directory / "2.jpg")
    create_collage("rocket", "motorcycle_left").save(directory / "3.jpg")
    wall = load_sample_photo("brick").resize((640, 640))
    wall.paste(load_sample_photo("coffee").resize((130, 100)), (470, 60))
    wall.save(directory / "4.jpg")
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = "Grandma's garden in Kraków".encode()
    exif[ExifTags.Base.Make] = "Canon"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2021:06:30 23:30:00"
    (directory / "trips").mkdir()
    load_sample_photo("grass").save(directory / "trips" / "IMG_2041.jpg", exif=exif)
    return directory


@pytest.fixture(scope="module")
def collage_library(settings, engine, collage_directory):
    """A read-only library of `collage_directory`."""
    library = Library("collages", settings, engine)
    library.index(collage_directory)
    yield library
    library.delete()
