"""The node addresses, credentials and trusted certificates of an external cluster, built from the settings."""

import re
import ssl
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from scenefind.errors import InputError, SetupError
from scenefind.plugin_config.settings import AOSS_UNSUPPORTED_MESSAGE, Settings

type RequestSigner = Callable[[str, str, bytes | None], dict[str, str]]
"""Maps the method, full URL and body of a request to its authentication headers."""

_DEFAULT_PORTS = {"http": 80, "https": 443}
# The message omits the value, which can contain a password.
_INVALID_URL_MESSAGE = (
    "SCENEFIND_URL must look like https://host:9200 or http://host:9200. Separate multiple URLs with commas."
)


@dataclass(frozen=True)
class Endpoint:
    """The address of one node, without credentials."""

    scheme: str
    host: str
    port: int
    path_prefix: str = ""
    """The path that precedes every request path, without a trailing slash."""

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        port = "" if self.port == _DEFAULT_PORTS.get(self.scheme) else f":{self.port}"
        return f"{self.scheme}://{host}{port}{self.path_prefix}"


def parse_urls(text: str) -> tuple[list[Endpoint], str | None]:
    """Return the endpoints of a comma-separated list of URLs, and the first `user:password` that they contain."""
    endpoints = []
    credentials = None
    for url in re.split(r",\s*(?=https?://)", text.strip().rstrip(","), flags=re.IGNORECASE):
        scheme, _, remainder = url.strip().partition("://")
        # `urlsplit` would parse part of a password that contains an unescaped "/" or "#" as the host.
        user_info, _, location = remainder.rpartition("@")
        endpoints.append(_parse_endpoint(scheme.lower(), location))
        if user_info and credentials is None:
            credentials = unquote(user_info if ":" in user_info else f"{user_info}:")
    return endpoints, credentials


def create_signer(settings: Settings, url_credentials: str | None) -> RequestSigner:
    """Return a signer for the first of these that is set: the AWS region, the API key, a user name.

    The user name and password in `settings` override those in `url_credentials`, a `user:password` string.
    """
    if settings.aws_region:
        return _create_aws_signer(settings.aws_region, settings.aws_service)
    url_username, _, url_password = (url_credentials or "").partition(":")
    username = settings.username or url_username
    password = settings.password.get_secret_value() if settings.password else url_password
    headers = {}
    if settings.engine_api_key:
        headers["authorization"] = "ApiKey " + _encode_api_key(settings.engine_api_key.get_secret_value().strip())
    elif username:
        headers["authorization"] = "Basic " + b64encode(f"{username}:{password}".encode()).decode()
    elif password:
        raise InputError("SCENEFIND_PASSWORD is set, but SCENEFIND_USERNAME is not.")
    return lambda method, url, body: headers


def create_ssl_context(settings: Settings) -> ssl.SSLContext:
    """Return a context that trusts only `settings.ca_file` if it is set, and otherwise the public CAs."""
    if settings.ca_file is None:
        context = ssl.create_default_context()
        if not context.cert_store_stats()["x509_ca"]:  # Python on macOS can have an empty CA store.
            import certifi

            context.load_verify_locations(certifi.where())
        return context
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise InputError(f"SCENEFIND_CA_FILE ({settings.ca_file}) is not a readable PEM certificate: {error}") from None
    # Strict verification rejects CA certificates without a key usage extension, such as those the engines generate.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _parse_endpoint(scheme: str, location: str) -> Endpoint:
    """Parse `location`, which has the form `host[:port][/prefix]`."""
    try:
        components = urlsplit(f"//{location}")
        host, port = components.hostname, components.port
    except ValueError:
        raise InputError(_INVALID_URL_MESSAGE) from None
    if scheme not in _DEFAULT_PORTS or not host or re.search(r"[\s,?#]", location):
        raise InputError(_INVALID_URL_MESSAGE)
    if host.endswith(".aoss.amazonaws.com"):
        raise InputError(f"SCENEFIND_URL has the host {host}. {AOSS_UNSUPPORTED_MESSAGE}")
    return Endpoint(scheme, host, port or _DEFAULT_PORTS[scheme], components.path.rstrip("/"))


def _encode_api_key(api_key: str) -> str:
    if not re.fullmatch(r"[!-~]+", api_key):
        raise InputError("SCENEFIND_ENGINE_API_KEY must be the encoded key, or its id and secret as `id:secret`.")
    return b64encode(api_key.encode()).decode() if ":" in api_key else api_key


def _create_aws_signer(region: str, service: str) -> RequestSigner:
    from opensearchpy import Urllib3AWSV4SignerAuth

    try:
        import botocore.exceptions
        import botocore.session
    except ImportError:
        raise SetupError(
            "SCENEFIND_AWS_REGION is set, but request signing requires the aws extra. In the scenefind checkout, run "
            "`scripts/setup aws`, or `uv tool install --python 3.14 '.[aws]'` if scenefind is installed as a uv tool."
        ) from None
    try:
        credentials = botocore.session.get_session().get_credentials()
    except botocore.exceptions.BotoCoreError as error:
        raise InputError(f"SCENEFIND_AWS_REGION is set, but the AWS credentials cannot be read: {error}") from None
    if credentials is None:
        raise InputError("SCENEFIND_AWS_REGION is set, but no AWS credentials were found.")
    return Urllib3AWSV4SignerAuth(credentials, region, service)
