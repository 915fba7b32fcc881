"""The API key, and the restricted tokens that are issued in its place."""

import hmac
import secrets
import time

from filelock import FileLock

from scenefind.engine.local.node_directory import write_private_file
from scenefind.errors import InputError
from scenefind.plugin_config.server_settings import ServerSettings
from scenefind.plugin_config.settings import Settings

TEMPORARY_TOKEN_SECONDS = 3600


def load_api_key(settings: Settings, server_settings: ServerSettings) -> str:
    """Return `SCENEFIND_API_KEY`, or else the content of `api-key` in the home, which is generated on first use."""
    if server_settings.api_key:
        key_source = "SCENEFIND_API_KEY"
        api_key = server_settings.api_key.get_secret_value().strip()
    else:
        path = settings.home / "api-key"
        settings.home.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock"), mode=0o600):
            if not path.exists():
                write_private_file(path, secrets.token_urlsafe(32) + "\n")
        key_source = str(path)
        api_key = path.read_text().strip()
    if not (api_key and api_key.isascii() and api_key.isprintable()):
        raise InputError(f"The API key in {key_source} must be printable ASCII, and not empty.")
    return api_key


def sign_message(secret: str, message: str) -> str:
    """Return the hexadecimal HMAC-SHA256 of `message`."""
    return hmac.new(secret.encode(), message.encode(), "sha256").hexdigest()


class Credentials:
    """Issues and verifies tokens. Only `api_key` authorizes gateway requests, and a browser never stores it."""

    def __init__(self, api_key: str) -> None:
        self.api_key = api_key
        self.session_token = sign_message(api_key, "session")
        """The Bearer token that the page stores."""
        self.media_token = sign_message(api_key, "media")
        """The cookie for `<img>` and `<video>`. Browsers send cookies to every port of a host, so it cannot search."""
        self.cookie_name = f"scenefind-{sign_message(self.media_token, 'name')[:8]}"
        """It depends on the key, so that servers on one host do not overwrite each other's cookie."""
        self.cli_token = secrets.token_urlsafe(32)
        """The Bearer token of the CLI. It is valid until this process exits."""
        self._one_time_tokens: list[str] = []
        self._expiry_times: dict[str, float] = {}

    def create_temporary_token(self) -> str:
        """Return a token for output that may be logged. It expires after an hour, or when this process exits."""
        token = secrets.token_urlsafe(32)
        self._expiry_times = self._expiry_times | {token: time.time() + TEMPORARY_TOKEN_SECONDS}
        return token

    def create_one_time_token(self) -> str:
        """Return a token for a single request. It is passed on a browser's command line, which other users can read."""
        token = secrets.token_urlsafe(32)
        self._one_time_tokens.append(token)
        return token

    def get_browser_credentials(self, authorization: bytes) -> tuple[str, str]:
        """Return the Bearer token and the cookie for an accepted header. A temporary token is never upgraded."""
        token = authorization.partition(b" ")[2].strip().decode()
        if token in self._expiry_times:
            return token, sign_message(token, "media")
        return self.session_token, self.media_token

    def accepts_authorization(self, authorization: bytes) -> bool:
        """Return whether the header value `authorization` has a valid Bearer token. A one-time token is consumed."""
        scheme, _, token = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            return False
        reusable_tokens = (self.api_key, self.session_token, self.cli_token, *self._list_unexpired_tokens())
        for valid_token in (*reusable_tokens, *self._one_time_tokens):
            if hmac.compare_digest(token.strip(), valid_token.encode()):
                if valid_token in self._one_time_tokens:
                    self._one_time_tokens.remove(valid_token)
                return True
        return False

    def accepts_cookie(self, value: str) -> bool:
        """Return whether `value` is a valid media cookie."""
        cookies = (self.media_token, *(sign_message(token, "media") for token in self._list_unexpired_tokens()))
        return any(hmac.compare_digest(value.encode(), cookie.encode()) for cookie in cookies)

    def _list_unexpired_tokens(self) -> list[str]:
        return [token for token, expiry_time in self._expiry_times.items() if time.time() < expiry_time]
