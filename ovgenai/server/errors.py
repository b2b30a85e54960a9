"""Errors in the form of the API that was called: OpenAI's, or Anthropic's."""

import logging
from typing import Any

from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from ovgenai.errors import Error, InputError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ANTHROPIC_TYPES = _TYPES | {404: "not_found_error", 413: "request_too_large"}
_log = logging.getLogger("ovgenai.server")


def describe(error: Exception, path: str) -> tuple[int, dict[str, Any]]:
    """An error's HTTP status and body."""
    if isinstance(error, HTTPException):
        status = error.status_code
        message = error.detail
    elif isinstance(error, InputError):
        status = 400
        message = str(error)
    elif isinstance(error, ModuleNotFoundError):
        status = 501
        message = f"This needs {error.name}, which the server's bundle does not have."
    else:
        _log.error("A request failed.", exc_info=error)
        status = 500
        message = str(error) if isinstance(error, Error) else "The server failed. Its log has the cause."
    message = message[:1000].encode(errors="replace").decode()
    if "/v1/messages" in path:
        kind = _ANTHROPIC_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return status, {"type": "error", "error": {"type": kind, "message": message}}
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    return status, {"error": {"message": message, "type": kind, "param": None, "code": None}}


def error_response(error: Exception, path: str) -> JSONResponse:
    status, body = describe(error, path)
    return JSONResponse(body, status, getattr(error, "headers", None))
