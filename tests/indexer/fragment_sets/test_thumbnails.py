"""A reference thumbnail is stored only while a set refers to it."""

import shutil

import pytest
from PIL import Image

from scenefind.errors import NotFoundError
from tests.indexer.helpers import read_documents, write_photo


@pytest.fixture(scope="module")
def media_directory(tmp_path_factory):
    return write_photo(tmp_path_factory.mktemp("media") / "indexed.jpg", 3).parent


@pytest.fixture
def library(create_library, media_directory):
    library = create_library()
    library.index(media_directory)
    return library


def list_thumbnail_keys(library):
    return {key for key in read_documents(library, library.store.blobs.index) if key.endswith(":reference")}


def get_set_document(library, key):
    return library.searcher.get_context().set_cache.set_store.get_document(key)


def get_thumbnail_keys(library, key):
    return {image["thumbnail"] for image in get_set_document(library, key)["pictures"]}


def test_teach_and_unteach_delete_only_unshared_thumbnails(library, tmp_path):
    cat, rocket, coffee = (write_photo(tmp_path / f"{index}.jpg", index) for index in range(3))
    library.teach("rex", cat, rocket)
    library.teach("fido", cat)
    library.teach("rex", coffee)
    assert list_thumbnail_keys(library) == get_thumbnail_keys(library, "rex") | get_thumbnail_keys(library, "fido")
    library.unteach("rex")
    assert list_thumbnail_keys(library) == get_thumbnail_keys(library, "fido")

    # The set is stored only under an earlier encoder, as after a rebuild.
    earlier_sets = library.store.open_state_store("set:earlier")
    earlier_sets.put_documents({"fido": get_set_document(library, "fido")})
    library.searcher.get_context().set_cache.set_store.delete_documents(["fido"])
    library.teach("rex", rocket)
    assert len(list_thumbnail_keys(library)) == 2
    library.unteach("fido")
    assert earlier_sets.get_document("fido") is None
    assert list_thumbnail_keys(library) == get_thumbnail_keys(library, "rex")


@pytest.mark.parametrize("has_paths", [True, False])
def test_forget_deletes_thumbnails_of_examples_from_that_path(library, tmp_path, has_paths):
    indexed = write_photo(tmp_path / "indexed/a.jpg", 0)
    unindexed = write_photo(tmp_path / "examples/a.jpg", 1)
    library.index(indexed.parent)
    library.teach("rex", indexed, unindexed)
    library.teach("fido", write_photo(tmp_path / "examples-2/a.jpg", 2))
    if not has_paths:  # As version 0.2.0 stored them.
        for key in ("rex", "fido"):
            document = get_set_document(library, key)
            for image in document["pictures"]:
                del image["paths"]
            library.searcher.get_context().set_cache.set_store.put_documents({key: document})
    indexed.unlink()
    assert library.forget(str(indexed.parent)) == 1
    assert len(list_thumbnail_keys(library)) == 2
    assert library.forget(str(unindexed.parent)) == 0
    assert list_thumbnail_keys(library) == get_thumbnail_keys(library, "fido")
    with pytest.raises(NotFoundError):
        library.forget(str(unindexed.parent))

    assert library.fragments("rex", tmp_path / "sheet.png")["fragments"][0]["set"]["used"]
    assert Image.open(tmp_path / "sheet.png").convert("L").crop((0, 30, 256, 158)).getextrema() == (255, 255)


def test_forget_keeps_thumbnail_of_identical_example_from_another_path(library, tmp_path):
    example = write_photo(tmp_path / "examples/a.jpg")
    library.teach("rex", example)
    library.teach("fido", shutil.copy(example, tmp_path / "copy.jpg"))
    library.forget(str(example))
    assert list_thumbnail_keys(library) == get_thumbnail_keys(library, "fido")
    library.unteach("fido")
    assert list_thumbnail_keys(library) == set()


def test_index_deletes_orphans_of_earlier_releases(library, media_directory, tmp_path):
    library.teach("rex", write_photo(tmp_path / "a.jpg"))
    document = get_set_document(library, "rex")
    obsolete_sets = {
        "removed": document | {"pictures": [{"label": "", "thumbnail": "b:reference"}]},
        "searched": document | {"source": "openverse", "pictures": [{"label": "", "thumbnail": "c:reference"}]},
    }
    library.store.open_state_store("set:earlier").put_documents(obsolete_sets)
    library.store.blobs.put_blobs({f"{name}:reference": b"image" for name in "abc"})
    library.store.open_state_store("cleanup").delete_documents(["reference-thumbnails"])
    library.index(media_directory)
    assert list_thumbnail_keys(library) == get_thumbnail_keys(library, "rex")


def test_contact_sheet_leaves_corrupt_thumbnail_blank(library, tmp_path):
    library.teach("rex", write_photo(tmp_path / "a.jpg"))
    (key,) = get_thumbnail_keys(library, "rex")
    library.store.blobs.delete_by_content_hash([key.partition(":")[0]])
    library.store.blobs.put_blobs({key: b"\xff\xd8\xff not a JPEG"})
    library.fragments("rex", tmp_path / "sheet.png")
    assert Image.open(tmp_path / "sheet.png").convert("L").crop((0, 30, 128, 158)).getextrema() == (255, 255)
