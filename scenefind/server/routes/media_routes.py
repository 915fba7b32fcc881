"""The routes of thumbnails, previews, original files and clips. They accept an asset id, never a path."""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import FileResponse

from scenefind.errors import InputError, MediaError
from scenefind.media.file_types import get_extension
from scenefind.schemas.assets import Asset
from scenefind.schemas.media_types import MediaKind
from scenefind.server.asset_files import build_cache_key, open_asset_file
from scenefind.server.routes.parameters import AssetIdParameter, LibraryParameter
from scenefind.server.state import ServerState, ServerStateDependency
from scenefind.server.verified_files import OpenFileResponse, get_descriptor_path
from scenefind.storage.asset_terms import get_file_name

CLIP_SECONDS = 15
_PREVIEW_SIZE = 1080
_PREVIEW_QUALITY = 88
_TRANSCODE_TIMEOUT = 180
_CACHE_HEADERS = {"cache-control": "private, max-age=300"}
# Other extensions are served as application/octet-stream, so that a browser never runs a file as a page or script.
_CONTENT_TYPES = {
    **dict.fromkeys(("jpg", "jpeg"), "image/jpeg"),
    **{extension: f"image/{extension}" for extension in ("png", "gif", "webp", "avif", "bmp")},
    **dict.fromkeys(("mp4", "m4v", "mov"), "video/mp4"),
    **dict.fromkeys(("webm", "mkv"), "video/webm"),
}

SecondsParameter = Annotated[float, Query(ge=0, allow_inf_nan=False)]

router = APIRouter(prefix="/v1/media/{id:path}", tags=["media"], default_response_class=Response)


@router.get("/thumbnail", operation_id="thumbnail_v1_media__id__thumbnail_get", summary="Thumbnail")
async def get_thumbnail(
    asset_id: AssetIdParameter,
    state: ServerStateDependency,
    library_name: LibraryParameter = None,
    time: SecondsParameter = 0,
) -> Response:
    """A small JPEG of a photo, or of a video near `time`."""
    jpeg = await state.lookup_executor.run_job(
        lambda: state.libraries.get_library(library_name).get_thumbnail(asset_id, time)
    )
    return Response(jpeg, headers=_CACHE_HEADERS, media_type="image/jpeg")


@router.get("/preview", operation_id="preview_v1_media__id__preview_get", summary="Preview")
async def get_preview(
    asset_id: AssetIdParameter, state: ServerStateDependency, library_name: LibraryParameter = None
) -> Response:
    """A photo of any format as an upright sRGB JPEG that fills a screen."""
    asset, file = await _open_file(state, library_name, asset_id, "photo")

    def render_preview() -> bytes:
        # The decoder processes are already running, so they cannot inherit the descriptor.
        with tempfile.NamedTemporaryFile(prefix="scenefind-") as copy:
            shutil.copyfileobj(file, copy)
            copy.flush()
            photo = state.decoders.decode_photo(Path(copy.name), get_file_name(asset.source), _PREVIEW_SIZE)
        buffer = io.BytesIO()
        photo.image.save(buffer, "JPEG", quality=_PREVIEW_QUALITY)
        return buffer.getvalue()

    with file:
        jpeg = await state.media_executor.run_job(render_preview)
    return Response(jpeg, headers=_CACHE_HEADERS, media_type="image/jpeg")


@router.get("/file", operation_id="original_v1_media__id__file_get", summary="Original")
async def get_original_file(
    asset_id: AssetIdParameter, state: ServerStateDependency, library_name: LibraryParameter = None
) -> Response:
    """The file as it is. Range requests work."""
    asset, file = await _open_file(state, library_name, asset_id)
    file_name = get_file_name(asset.source).encode(errors="replace").decode()
    content_type = _CONTENT_TYPES.get(get_extension(file_name), "application/octet-stream")
    return OpenFileResponse(
        file, headers=_CACHE_HEADERS, media_type=content_type, filename=file_name, content_disposition_type="inline"
    )


@router.get("/clip", operation_id="clip_v1_media__id__clip_get", summary="Clip")
async def get_clip(
    asset_id: AssetIdParameter,
    state: ServerStateDependency,
    library_name: LibraryParameter = None,
    start: SecondsParameter = 0,
    container_format: Annotated[Literal["mp4", "webm"], Query(alias="format")] = "mp4",
) -> Response:
    """15 seconds of a video from `start`, transcoded to what browsers play."""
    asset, file = await _open_file(state, library_name, asset_id, "video")

    def render_clip() -> Path:
        return state.file_cache.get_file(
            f"clip:{start}:{container_format}:{build_cache_key(asset)}",
            lambda output_path: _run_transcoder(file, output_path, start, container_format),
        )

    with file:
        if start >= (asset.duration or 0):
            raise InputError(f"`start` is {start}, but the video ends at {asset.duration} seconds.")
        clip_path = await state.media_executor.run_job(render_clip)
    return FileResponse(clip_path, headers=_CACHE_HEADERS, media_type=f"video/{container_format}")


async def _open_file(
    state: ServerState, library_name: str | None, asset_id: str, expected_kind: MediaKind | None = None
) -> tuple[Asset, BinaryIO]:
    """Run `open_asset_file`. While it hashes or downloads a file, other requests for that file occupy no thread."""
    return await state.file_executor.run_job(
        lambda: open_asset_file(state, library_name, asset_id, expected_kind), key=(library_name, asset_id)
    )


def _run_transcoder(input_file: BinaryIO, output_path: Path, start: float, container_format: str) -> None:
    """Write a clip to `output_path` in a subprocess, because a damaged video may crash or hang the transcoder."""
    arguments = (get_descriptor_path(input_file), output_path, start, start + CLIP_SECONDS, container_format)
    command = [sys.executable, "-P", "-m", "scenefind.media.transcode", *map(str, arguments)]
    try:
        process = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TRANSCODE_TIMEOUT,
            pass_fds=[input_file.fileno()],
        )
    except subprocess.TimeoutExpired:
        raise MediaError(f"transcoding exceeded the timeout of {_TRANSCODE_TIMEOUT} seconds") from None
    if process.returncode:
        raise MediaError(process.stdout.decode(errors="replace").strip() or "the transcoder crashed")
