"""User-facing exceptions. Each message states the cause and, where one exists, the fix."""

from scenefind.redaction import redact_text


class ScenefindError(Exception):
    """The base class of errors that are reported without a traceback. Secrets in URLs are redacted from the message."""

    def __str__(self) -> str:
        return redact_text(super().__str__())


class InputError(ScenefindError, ValueError):
    """A query, filter, setting or input file is invalid."""


class NotFoundError(InputError):
    """The requested library or asset does not exist."""


class MediaError(ScenefindError):
    """An image or video cannot be read."""


class SourceError(MediaError):
    """A file or URL is unreachable, or changed while it was read. The next indexing run retries it."""


class SetupError(ScenefindError):
    """A model or program could not be downloaded, compiled or started."""


class ServiceError(SetupError):
    """The local node, the broker or the workers are unavailable or failing."""


class EngineError(ScenefindError):
    """A request to the cluster failed. `status` and `error_type` are set if the cluster returned an error response."""

    def __init__(self, message: str, status: int | None = None, error_type: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.error_type = error_type


class EngineUnavailableError(EngineError):
    """The cluster is unreachable or overloaded. The failure is transient, so the request can be retried."""
