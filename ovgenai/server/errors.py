"""Errors in OpenAI's form."""

import logging
from typing import Any

from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from ovgenai.errors import Error, InputError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_log = logging.getLogger("ovgenai.server")


def describe(error: Exception) -> tuple[int, dict[str, Any]]:
    """Its status and its body."""
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, ValidationError):
        problems = (f"{'.'.join(map(str, each['loc'])) or 'body'}: {each['msg']}" for each in error.errors()[:3])
        status, message = 400, "; ".join(problems)
    elif isinstance(error, InputError):
        status, message = 400, str(error)
    else:
        _log.error("A request failed.", exc_info=error)
        status, message = 500, str(error) if isinstance(error, Error) else "The server failed. Its log has the cause."
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    message = message[:1000].encode(errors="replace").decode()
    return status, {"error": {"message": message, "type": kind, "param": None, "code": None}}


def error_response(error: Exception) -> JSONResponse:
    status, body = describe(error)
    return JSONResponse(body, status, getattr(error, "headers", None))
