"""Only decoder subprocesses parse untrusted media, and they load only the libraries that they need."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import scenefind
from scenefind import media
from tests.media.synthetic_media import draw_quadrants

PACKAGE_DIRECTORY = Path(scenefind.__file__).parent

DECODER_MODULES = (
    "clips",
    "damage",
    "photos",
    "frame_sampling",
    "probing",
    "raw",
    "decoder_process",
    "shots",
    "photo_headers",
    "tags",
    "transcode",
    "transport_streams",
    "videos",
)
# The other modules of `scenefind.media`, which any process may import.
NON_DECODER_MODULES = ("__init__", "color", "decoder_pool", "file_types", "inputs", "metadata", "remote")
DECODER_FUNCTIONS = ("probe", "read_photo", "read_shots")
DECODER_NAMES = {
    *("av", "rawpy", "pillow_heif", "PIL.Image.open", "PIL.ImageFile", "skimage.io", "torchvision.io", "imageio"),
    *(f"scenefind.media.{name}" for name in (*DECODER_MODULES, *DECODER_FUNCTIONS)),
}
ALLOWED_PATHS = {
    *(f"media/{name}.py" for name in (*DECODER_MODULES, "__init__")),
    *("encoders/runtimes/compiler.py", "encoders/classic/vgg.py"),  # Calibrate on the bundled sample photos.
}

# Runs the request handlers of a decoder process on a photo, and prints the heavy libraries that they loaded.
DECODE_PHOTO_SCRIPT = """
import sys
from scenefind.media.decoder_process import _HANDLERS

list(_HANDLERS["probe"](path=sys.argv[1], name="", sidecars=[]))
list(_HANDLERS["photo"](path=sys.argv[1], name="", side=32))
print(*sorted({"av", "PIL", "torch"} & sys.modules.keys()))
"""


def find_decoder_references(source):
    """Return the names in `DECODER_NAMES` that `source` imports or accesses as an attribute."""
    nodes = list(ast.walk(ast.parse(source)))
    aliases = {}
    names = set()
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            aliases |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
            names |= {prefix + alias.name for alias in node.names}
    for node in nodes:
        if isinstance(node, ast.Attribute):
            root, _, attributes = ast.unparse(node).partition(".")
            names.add(f"{aliases.get(root, '')}.{attributes}")
    return {decoder for decoder in DECODER_NAMES if any(f"{name}.".startswith(f"{decoder}.") for name in names)}


def test_find_decoder_references_resolves_aliases():
    source = "from PIL import Image as I\nfrom scenefind import media\nimport av.video\nI.open(media.read_photo)"
    assert find_decoder_references(source) == {"av", "PIL.Image.open", "scenefind.media.read_photo"}


def test_isolation_lists_match_package_contents():
    module_names = {path.stem for path in (PACKAGE_DIRECTORY / "media").glob("*.py")}
    assert module_names == {*DECODER_MODULES, *NON_DECODER_MODULES}
    assert set(media.__all__) == {*DECODER_FUNCTIONS, "MediaError"}
    assert [path for path in ALLOWED_PATHS if not (PACKAGE_DIRECTORY / path).is_file()] == []


@pytest.mark.integration
def test_only_subprocess_modules_reference_decoders():
    references = {
        str(path.relative_to(PACKAGE_DIRECTORY)): find_decoder_references(path.read_text())
        for path in PACKAGE_DIRECTORY.rglob("*.py")
    }
    assert {path: names for path, names in references.items() if names and path not in ALLOWED_PATHS} == {}


@pytest.mark.integration
def test_decoding_photo_loads_no_video_library(tmp_path):
    path = tmp_path / "a.jpg"
    draw_quadrants().save(path)
    assert subprocess.check_output([sys.executable, "-c", DECODE_PHOTO_SCRIPT, path], text=True).split() == ["PIL"]
