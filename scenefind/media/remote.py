"""Access to untrusted paths and URLs, restricted to allowed directories and hosts, including after redirects."""

import fcntl
import os
import re
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, BinaryIO

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry, parse_url

from scenefind.errors import MediaError, SourceError
from scenefind.redaction import is_placeholder

MAX_DOWNLOAD_BYTES = 64 * 2**30
_CHUNK_BYTES = 2**20
_TIMEOUT_SECONDS = 30
_MAX_REDIRECTS = 5
_RETRY_POLICY = Retry(
    total=2,
    connect=0,
    read=0,
    status_forcelist=(429, 502, 503, 504),
    backoff_factor=0.5,
    raise_on_status=False,
    respect_retry_after_header=False,
)
_TEMPORARY_FILE_PREFIX = "scenefind-download-"
_MIN_ABANDONED_AGE_SECONDS = 10  # A newer temporary file may not be locked yet.


def is_url(source: str) -> bool:
    """Return whether `source` is an HTTP, HTTPS or S3 URL."""
    return source[:8].lower().startswith(("http://", "https://", "s3://"))


@dataclass(frozen=True)
class AccessPolicy:
    """The hosts and directories that may be read.

    A host is "name" (ports 80 and 443), "name:port", "*.name", "s3://bucket", or "*" for any host.
    """

    hosts: tuple[str, ...] = ()
    directories: tuple[str, ...] = ()

    def check_source(self, source: str) -> None:
        """Raise `SourceError` unless the path or URL `source` is allowed."""
        if is_url(source):
            if self._normalized_hosts.isdisjoint(["*", *_list_host_patterns(source)]):
                raise SourceError(f"{get_host(source)} is not among the hosts that may be read (--allow-host)")
        elif "\0" in source or not any(map(Path(source).resolve().is_relative_to, self.directories)):
            raise SourceError("the path is outside the directories that may be read (--allow-folder)")

    @cached_property
    def _normalized_hosts(self) -> frozenset[str]:
        return frozenset(map(_normalize_host, self.hosts))


def get_host(url: str) -> str:
    """Return the host of `url` in the notation of `AccessPolicy`. Raises `MediaError` if `url` is invalid.

    The HTTP client uses the same parser, so the checked host is the one that it connects to.
    """
    try:
        parsed_url = parse_url(url)
    except ValueError:
        raise MediaError("it is not a valid URL") from None
    if parsed_url.scheme == "s3":
        if parsed_url.auth or parsed_url.port:  # smart_open would parse them as the address of another endpoint.
            raise MediaError(
                "an S3 URL may contain only a bucket and a key: set credentials and endpoint in the AWS_* variables"
            )
        return f"s3://{parsed_url.host}"
    return f"{parsed_url.host}" if parsed_url.port in (None, 80, 443) else f"{parsed_url.host}:{parsed_url.port}"


def _normalize_host(host: str) -> str:
    """Return an allowlist entry in the notation of `get_host`.

    >>> list(map(_normalize_host, ["CDN.example:443", "https://*.example/img/", "a:8080", "s3://b/key", "*:443"]))
    ['cdn.example', '*.example', 'a:8080', 's3://b', '*:443']
    """
    with suppress(MediaError):
        host = get_host(host) if is_url(host) else re.sub(r"(?<=\w):(80|443)$", "", host)
    return host.lower()


def _list_host_patterns(url: str) -> list[str]:
    """Return the allowlist entries that match `url`: its host and, except for S3, a wildcard per parent domain."""
    host = get_host(url)
    if url.lower().startswith("s3"):
        return [host]
    labels = host.split(".")
    return [host, *(".".join(["*", *labels[index:]]) for index in range(1, len(labels)))]


class AllowlistSession(requests.Session):
    """A session that checks every request against `access_policy`, so that no redirect leaves the allowed hosts."""

    def __init__(self, access_policy: AccessPolicy) -> None:
        super().__init__()
        self._access_policy = access_policy
        self.max_redirects = _MAX_REDIRECTS

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        url = request.url or ""
        if not url.startswith(("http://", "https://")):
            raise SourceError("the redirect target is not an HTTP or HTTPS URL")
        self._access_policy.check_source(url)
        return super().send(request, **options)


def download_url(
    url: str, access_policy: AccessPolicy, output_file: BinaryIO, max_bytes: int = MAX_DOWNLOAD_BYTES
) -> None:
    """Copy an HTTP, HTTPS or S3 object to `output_file`.

    Raises `SourceError` if `url` is not allowed or not reachable, and `MediaError` if the object exceeds `max_bytes`.
    Error messages never contain `url`, which may be signed.
    """
    import smart_open

    if is_placeholder(url):
        raise SourceError("the URL's secrets were not in the backup: run `scenefind index` on its source")
    access_policy.check_source(url)
    scheme, _, remainder = url.partition(":")
    scheme = scheme.lower()
    with AllowlistSession(access_policy) as session:
        session.mount(f"{scheme}://", HTTPAdapter(max_retries=_RETRY_POLICY))
        try:
            if scheme == "s3":
                options = {"client": _create_s3_client(os.environ.get("AWS_ENDPOINT_URL"))}
            else:
                options = {"session": session, "timeout": _TIMEOUT_SECONDS}
            with smart_open.open(
                f"{scheme}:{remainder}", "rb", compression="disable", transport_params=options
            ) as remote_file:
                while chunk := remote_file.read(_CHUNK_BYTES):
                    if output_file.tell() + len(chunk) > max_bytes:
                        raise MediaError(f"the download is over the limit of {max_bytes // 2**20:,} MB")
                    output_file.write(chunk)
        except MediaError:
            raise
        except Exception as error:  # The exceptions of the HTTP and S3 clients share no base class.
            raise SourceError(f"it cannot be downloaded: {_describe_download_error(error)}") from None


@cache
def _create_s3_client(endpoint_url: str | None) -> Any:
    """Return a boto3 client. `endpoint_url` is only the cache key: boto3 reads it from the environment."""
    try:
        import boto3
    except ImportError:
        raise SourceError(
            "s3:// URLs require boto3. In the scenefind checkout, run `scripts/setup aws` or `uv tool install '.[aws]'`"
        ) from None
    return boto3.Session().client("s3")


def _describe_download_error(error: BaseException) -> str:
    """Return the HTTP status or the message of the root cause, without query strings."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    while cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = cause
    return re.sub(r"\?\S+", "", str(getattr(error, "strerror", None) or error))


class LockedTemporaryFile:
    """A temporary file that is deleted by `delete()`, or when this object is garbage collected.

    Its lock distinguishes it from the abandoned file of a killed process.
    """

    def __init__(self) -> None:
        descriptor, path = tempfile.mkstemp(prefix=_TEMPORARY_FILE_PREFIX)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        self.path = Path(path)
        self.delete = weakref.finalize(self, _delete_temporary_file, descriptor, self.path)

    def download_url(self, url: str, access_policy: AccessPolicy | None) -> None:
        """Download `url` into this file. An `access_policy` of None allows no host."""
        with self.path.open("wb") as file:
            download_url(url, access_policy or AccessPolicy(), file)


def _delete_temporary_file(descriptor: int, path: Path) -> None:
    path.unlink(missing_ok=True)
    os.close(descriptor)


def delete_abandoned_downloads() -> None:
    """Delete this user's unlocked temporary downloads, whose processes were killed."""
    for path in Path(tempfile.gettempdir()).glob(f"{_TEMPORARY_FILE_PREFIX}*"):
        with suppress(OSError):
            file_stat = path.lstat()
            if file_stat.st_uid == os.geteuid() and time.time() - file_stat.st_mtime > _MIN_ABANDONED_AGE_SECONDS:
                with path.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()


@contextmanager
def open_local_copy(source: str, access_policy: AccessPolicy | None) -> Iterator[Path]:
    """Yield a local path for `source`. A URL is downloaded to a temporary file, which is deleted on exit.

    `access_policy` is None for a trusted path from a directory scan.
    """
    if not is_url(source):
        if access_policy:
            access_policy.check_source(source)
        yield Path(source)
        return
    temporary_file = LockedTemporaryFile()
    try:
        temporary_file.download_url(source, access_policy)
        yield temporary_file.path
    finally:
        temporary_file.delete()
