"""Libraries, media directories and an engine proxy for the indexer tests."""

import pytest

from scenefind import Library
from tests.indexer.helpers import populate_directory, read_documents, write_photo
from tests.indexer.proxy import run_engine_proxy


@pytest.fixture(scope="session")
def reference_directory(tmp_path_factory):
    """The files of `populate_directory`. Tests must not modify them."""
    return populate_directory(tmp_path_factory.mktemp("reference"))


@pytest.fixture(scope="session")
def reference(settings, engine, reference_directory):
    """The library that one fault-free run in this process builds from `reference_directory`."""
    library = Library("indexer-reference", settings, engine)
    library.index(reference_directory)
    yield library
    library.delete()


@pytest.fixture
def library(create_library):
    return create_library()


@pytest.fixture
def create_preloaded_library(create_library, reference):
    """A factory of empty libraries that hold the blobs of `reference`, so that its files are not embedded again."""

    def create_library_with_blobs(**setting_overrides):
        library = create_library(**setting_overrides)
        library.store.ensure_generation(reference.store.get_generation())
        blob_keys = read_documents(reference, reference.store.blobs.index)
        library.store.blobs.put_blobs(reference.store.blobs.get_blobs(blob_keys))
        return library

    return create_library_with_blobs


@pytest.fixture
def directory(tmp_path):
    """A directory with a.jpg (the cat) and trip/b.jpg (the rocket)."""
    write_photo(tmp_path / "photos/a.jpg", 0)
    write_photo(tmp_path / "photos/trip/b.jpg", 1)
    return tmp_path / "photos"


@pytest.fixture
def proxy(engine):
    with run_engine_proxy(engine) as engine_proxy:
        yield engine_proxy
