"""The drawings, their captions and their library."""

import csv

import pytest

from scenefind import Library
from tests.training.drawings import format_caption, write_drawings


@pytest.fixture(scope="package")
def class_names_by_path(tmp_path_factory):
    return write_drawings(tmp_path_factory.mktemp("drawings"))


@pytest.fixture(scope="package")
def drawing_directory(class_names_by_path):
    return next(iter(class_names_by_path)).parent


@pytest.fixture(scope="package")
def captions_path(drawing_directory, class_names_by_path):
    """A CSV file in which each drawing's caption names its class."""
    rows = [(path, format_caption(class_name)) for path, class_name in class_names_by_path.items()]
    path = drawing_directory.with_suffix(".csv")
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "caption"), *rows])
    return path


@pytest.fixture(scope="package")
def drawing_library(settings, engine, drawing_directory):
    """A library of the drawings, without captions. A test that rebuilds it must restore it."""
    library = Library("drawings", settings, engine)
    library.index(drawing_directory)
    yield library
    library.delete()
