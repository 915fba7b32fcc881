"""Classification of files by name."""

import subprocess
import sys

import pytest

from scenefind.media.file_types import find_sidecars, guess_media_kind


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("photo", ["a.jpg", "A.JPEG", "b.c.HeIc", "star.avifs", "x.CR3", "x.mpo"]),
        ("video", ["a.MOV", "00001.MTS", "song.m4a", "a.3gp"]),
        (None, ["app.ts", "types.d.mts", "go.mod", "jpg", "a.jpg.xmp", "a.jpg/readme", "", "a.eps", "a.m3u8"]),
    ],
)
def test_guess_media_kind_classifies_by_extension(kind, names):
    assert [guess_media_kind(name) for name in names] == [kind] * len(names)


def test_find_sidecars_maps_media_files_to_sidecars():
    expected_sidecars = {
        "a.JPG": ("A.jpg.XMP", "a.jpg.json", "a.txt", "a.xmp"),
        "a.nef": ("a.txt", "a.xmp"),
        "b.mp4": ("b.mp4.supplemental-metadata.json",),
        "b(1).mp4": ("b.mp4.supplemental-metadata(1).json",),
        "c(2).jpg": ("c.jpg(2).json",),
        "d.v2.png": ("d.v2.png.supplemental-me.json",),
    }
    sidecar_names = {name for sidecars in expected_sidecars.values() for name in sidecars}
    names = {*expected_sidecars, *sidecar_names, "no-sidecar.jpg", "notes.txt", "metadata.json"}
    assert find_sidecars(names) == expected_sidecars


def test_importing_file_types_loads_no_decoder_library():
    code = "import sys; import scenefind.media.file_types; print({'av', 'PIL', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
