"""JSON responses, and error responses in a format that the Cohere, Jina and OpenAI clients all parse."""

import json
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from scenefind.errors import EngineError, EngineUnavailableError, InputError, MediaError, NotFoundError, ScenefindError
from scenefind.system.bounded_executor import OverloadError

# The first match applies, so a subclass precedes its base class.
_ERROR_STATUSES = (
    (OverloadError, 429),
    (NotFoundError, 404),
    (InputError | MediaError, 400),
    (EngineUnavailableError, 503),
    (EngineError, 502),
    (Exception, 500),
)
_HEADERS_BY_STATUS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}
_MAX_VALIDATION_ERRORS = 5


class JsonResponse(JSONResponse):
    """Renders ASCII JSON, which can encode the lone surrogates of a file name that is not valid UTF-8."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()


def build_error_response(status: int, message: str) -> JsonResponse:
    """Return a response with `message` at the top level, for Cohere and Jina, and under `error`, for OpenAI."""
    error_type = HTTPStatus(status).phrase.lower().replace(" ", "_")
    body = {"message": message, "error": {"message": message, "type": error_type}}
    return JsonResponse(body, status, _HEADERS_BY_STATUS.get(status))


def register_error_handlers(api: FastAPI) -> None:
    """Convert every exception in `api` to a response of `build_error_response`."""

    @api.exception_handler(ScenefindError)
    async def handle_scenefind_error(request: Request, error: ScenefindError) -> JsonResponse:
        status = next(status for error_class, status in _ERROR_STATUSES if isinstance(error, error_class))
        message = f"The media cannot be read: {error}." if isinstance(error, MediaError) else str(error)
        return build_error_response(status, message)

    @api.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> JsonResponse:
        if request.method == "POST" and isinstance(error.body, bytes):
            return build_error_response(400, "Send a JSON object, with `Content-Type: application/json`.")
        details = error.errors()[:_MAX_VALIDATION_ERRORS]
        messages = (f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in details)
        return build_error_response(400, f"Bad request. {'; '.join(messages)}")

    @api.exception_handler(HTTPException)
    async def handle_routing_error(request: Request, error: HTTPException) -> JsonResponse:
        return build_error_response(error.status_code, f"{error.detail}. /openapi.json lists the routes.")

    @api.exception_handler(Exception)
    async def handle_unexpected_error(request: Request, error: Exception) -> JsonResponse:
        return build_error_response(500, "Internal error. The server's log has the traceback.")
