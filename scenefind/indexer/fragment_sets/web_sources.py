"""Fetches reference images from web search APIs. No request is sent unless `set_sources` names the API."""

import io
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from urllib.parse import urljoin

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from scenefind.encoders.base import Encoder
from scenefind.errors import MediaError, SourceError
from scenefind.indexer.fragment_sets.image_sources import ReferenceImage, embed_reference_image
from scenefind.indexer.fragment_sets.rate_limiter import SECONDS_PER_DAY, RateLimiter, RateLimits
from scenefind.media.decoder_pool import DecoderPool
from scenefind.media.remote import AccessPolicy, AllowlistSession, get_host
from scenefind.plugin_config.set_settings import SetSettings
from scenefind.schemas.json_types import Json
from scenefind.storage.state_store import StateStore

_SOCKET_TIMEOUT_SECONDS = 10
_DOWNLOAD_TIMEOUT_SECONDS = 30
_MAX_RESPONSE_BYTES = 8 * 2**20
_CHUNK_BYTES = 2**14
_DEFAULT_BACKOFF_SECONDS = 60

type ImageSearchResults = Iterator[tuple[str, str]]
"""(image URL, URL of the page that credits the image)"""


@dataclass(frozen=True, kw_only=True)
class ImageSearchApi:
    """The request format, response format and limits of an image search API."""

    path: str
    build_parameters: Callable[[str, int], Json]
    """Takes the phrase and the number of results."""
    parse_response: Callable[[Json], ImageSearchResults]
    rate_limits: RateLimits
    image_hosts: tuple[str, ...] = ()
    """Hosts that serve its images, in addition to the host of the API."""
    rate_limit_hint: str = ""
    """Appended to the errors that follow an HTTP 429 response to a search."""
    forbidden_hint: str = ""
    """The fix for an HTTP 403 response to a search."""


class _ThrottledError(SourceError):
    """The server responded that its rate limit is exceeded."""


def _build_openverse_parameters(phrase: str, count: int) -> Json:
    return {"q": phrase[:200], "page_size": min(count, 20)}


def _parse_openverse_response(response: Json) -> ImageSearchResults:
    return ((result.get("thumbnail"), result.get("foreign_landing_url")) for result in response.get("results", ()))


def _build_commons_parameters(phrase: str, count: int) -> Json:
    # Other characters than letters and digits could be operators of the search syntax.
    terms = "".join(character if character.isalnum() else " " for character in phrase).split()
    return {
        "action": "query",
        "format": "json",
        "prop": "imageinfo",
        "iiprop": "url",
        "iiurlwidth": 330,
        "generator": "search",
        "gsrnamespace": 6,
        "gsrsearch": f"filetype:bitmap {' '.join(terms)}",
        "gsrlimit": count,
    }


def _parse_commons_response(response: Json) -> ImageSearchResults:
    if "error" in response:
        raise ValueError(response["error"].get("info"))
    pages = response.get("query", {}).get("pages", {}).values()
    for page in sorted(pages, key=lambda page: page.get("index", 0)):
        for image_info in page.get("imageinfo", ())[:1]:
            yield image_info.get("thumburl"), image_info.get("descriptionurl")


def _build_searxng_parameters(phrase: str, count: int) -> Json:
    # These prefixes would select another engine, language or timeout.
    query = " ".join(term.lstrip("!:?<") for term in phrase.split())
    return {"q": query, "format": "json", "categories": "images", "safesearch": 1}


def _parse_searxng_response(response: Json) -> ImageSearchResults:
    if not response.get("results") and response.get("unresponsive_engines"):
        raise ValueError("its upstream engines did not respond")
    return (
        (result.get("thumbnail_src") or result.get("img_src"), result.get("url"))
        for result in response.get("results", ())
    )


_IMAGE_SEARCH_APIS = {
    "openverse": ImageSearchApi(
        path="/v1/images/",
        build_parameters=_build_openverse_parameters,
        parse_response=_parse_openverse_response,
        rate_limits=RateLimits(
            search_interval=3.1,
            daily_search_limit=200,
            thumbnail_interval=0.5,  # With one burst of 20, at most 140 in any minute. The limit is 150.
            daily_thumbnail_limit=1000,
        ),
    ),
    "commons": ImageSearchApi(
        path="/w/api.php",
        build_parameters=_build_commons_parameters,
        parse_response=_parse_commons_response,
        rate_limits=RateLimits(search_interval=6.1),
        image_hosts=("*.wikimedia.org",),
    ),
    "searxng": ImageSearchApi(
        path="/search",
        build_parameters=_build_searxng_parameters,
        parse_response=_parse_searxng_response,
        rate_limits=RateLimits(search_interval=1),
        rate_limit_hint=". If its limiter is enabled, add this machine's address to pass_ip in its limiter.toml",
        forbidden_hint="add json to search.formats in its settings.yml",
    ),
}


class WebSource:
    """Provides the images that the API `name` returns for the phrase. It downloads only from allowed hosts."""

    def __init__(
        self,
        name: str,
        set_settings: SetSettings,
        rate_limit_store: StateStore,
        encoder: Encoder,
        decoders: DecoderPool,
    ) -> None:
        self.name = name
        self._api = _IMAGE_SEARCH_APIS[name]
        self._base_url = getattr(set_settings, f"{name}_url").rstrip("/")
        allowed_hosts = (get_host(self._base_url), *self._api.image_hosts, *set_settings.get_hosts())
        self._access_policy = AccessPolicy(allowed_hosts)
        self._user_agent = f"scenefind/{version('scenefind')}"
        if set_settings.contact:
            self._user_agent += f" ({set_settings.contact})"
        self._rate_limiter = RateLimiter(name, self._api.rate_limits, rate_limit_store, self._api.rate_limit_hint)
        self._encoder = encoder
        self._decoders = decoders

    def fetch_images(self, phrase: str, count: int) -> list[ReferenceImage]:
        self._rate_limiter.wait_for_search(count)
        with AllowlistSession(self._access_policy) as session:
            session.headers["User-Agent"] = self._user_agent
            results = self._search_images(session, phrase, count)
            self._rate_limiter.record_thumbnail_requests(len(results))
            return self._embed_results(session, results)

    def _search_images(self, session: requests.Session, phrase: str, count: int) -> list[tuple[str, str]]:
        """Return up to `count` results that have an image URL. A failure starts a backoff and raises `SourceError`."""
        try:
            parameters = self._api.build_parameters(phrase, count)
            body = self._download_body(session, self._base_url + self._api.path, parameters)
            results = self._api.parse_response(json.loads(body))
            return [(image_url, page_url) for image_url, page_url in results if isinstance(image_url, str)][:count]
        except (requests.RequestException, ValueError, TypeError, AttributeError) as error:
            self._rate_limiter.start_backoff(_DEFAULT_BACKOFF_SECONDS)
            raise SourceError(f"the {self.name} search failed: {error}") from error

    def _embed_results(self, session: requests.Session, results: list[tuple[str, str]]) -> list[ReferenceImage]:
        """Download and embed the images of `results`, skipping failures. Raises `SourceError` if all of them fail."""
        images = []
        last_error = None
        for image_url, page_url in results:
            try:
                body = self._download_body(session, urljoin(self._base_url, image_url))
                label = str(page_url or image_url)
                images.append(embed_reference_image(self._encoder, self._decoders, body, label=label))
            except _ThrottledError:
                raise
            except (requests.RequestException, MediaError, ValueError) as error:
                last_error = error
        if last_error and not images:
            raise SourceError(f"none of the images from {self.name} could be fetched: {last_error}")
        return images

    def _download_body(self, session: requests.Session, url: str, search_parameters: Json | None = None) -> bytes:
        """Return the body of a search response, or of an image if `search_parameters` is None."""
        deadline = time.monotonic() + _DOWNLOAD_TIMEOUT_SECONDS
        body = io.BytesIO()
        with session.get(url, params=search_parameters, timeout=_SOCKET_TIMEOUT_SECONDS, stream=True) as response:
            self._check_status(response, is_search=search_parameters is not None)
            for chunk in response.iter_content(_CHUNK_BYTES):
                if body.tell() > _MAX_RESPONSE_BYTES:
                    raise ValueError(f"the response exceeds {_MAX_RESPONSE_BYTES:,} bytes")
                if time.monotonic() > deadline:
                    raise ValueError(f"the download exceeds the timeout of {_DOWNLOAD_TIMEOUT_SECONDS} seconds")
                body.write(chunk)
        return body.getvalue()

    def _check_status(self, response: requests.Response, *, is_search: bool) -> None:
        """Raise an error for a failed `response`. If the server is throttling, also start a backoff."""
        status = response.status_code
        if status == 429 or (status == 503 and "Retry-After" in response.headers):
            seconds = _parse_retry_after(response.headers.get("Retry-After", ""))
            self._rate_limiter.start_backoff(seconds)
            hint = self._api.rate_limit_hint if is_search and status == 429 else ""
            raise _ThrottledError(
                f"{self.name} returned HTTP {status}, so requests are suspended for {seconds:.0f} seconds{hint}"
            )
        if status == 403 and is_search and self._api.forbidden_hint:
            raise ValueError(f"it returned HTTP 403: {self._api.forbidden_hint}")
        response.raise_for_status()


def _parse_retry_after(header_value: str) -> float:
    """Return the delay of a Retry-After header in seconds, at most one day, or the default if it is invalid."""
    try:
        return Retry(retry_after_max=SECONDS_PER_DAY).parse_retry_after(header_value)
    except InvalidHeader:
        return _DEFAULT_BACKOFF_SECONDS
