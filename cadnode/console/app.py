"""Assemble the FastAPI application: routers, security headers, request limits and error handlers."""

import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import DBAPIError
from starlette.exceptions import HTTPException

from cadnode.console.auth import Context
from cadnode.console.rendering import render_page
from cadnode.console.routes import admin, audit, login, monitoring, results, studies, users, worklist
from cadnode.errors import CadnodeError, format_exception_location
from cadnode.settings import Settings
from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.failures import FailureNotFoundError
from cadnode.version import __version__

logger = logging.getLogger(__name__)

ROUTERS = [module.router for module in (login, worklist, studies, audit, admin, results, users, monitoring)]
MAX_BODY_BYTES = 16_384
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def create_app(settings: Settings, database: Database) -> FastAPI:
    """Builds the console's web application."""
    app = FastAPI(title="cadnode", version=__version__, openapi_url="/api/openapi.json", docs_url=None, redoc_url=None)
    app.state.context = Context(settings, database, DataDirectory(settings.data_dir))
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    for router in ROUTERS:
        app.include_router(router)
    app.middleware("http")(_apply_security_policy)
    for exception_type in (HTTPException, RequestValidationError, CadnodeError):
        app.add_exception_handler(exception_type, _handle_exception)
    return app


async def _apply_security_policy(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    try:
        response = _reject_invalid_request(request) or await call_next(request)
    except DBAPIError as error:
        logger.error("Console request failed: %s", format_exception_location(error))
        response = _build_error_response(request, 503, "The database is unavailable.")
    except Exception as error:
        logger.error("Console request failed: %s", format_exception_location(error))
        response = _build_error_response(request, 500, "Something went wrong. The node's log says where.")
    response.headers.update(_HEADERS)
    response.headers["Cache-Control"] = "no-cache" if request.url.path.startswith("/static/") else "no-store"
    return response


def _reject_invalid_request(request: Request) -> Response | None:
    """Return an error response for an oversized, chunked or cross-site request, or None."""
    length = int(request.headers.get("content-length", 0))
    if "transfer-encoding" in request.headers or length > MAX_BODY_BYTES:
        return _build_error_response(
            request, 413, f"A request must state its length, of {MAX_BODY_BYTES} bytes at most."
        )
    is_cross_site = request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
    if is_cross_site and request.method not in ("GET", "HEAD"):
        return _build_error_response(request, 403, "The request came from another site.")
    return None


def _handle_exception(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _build_error_response(request, error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        messages = (f"{detail['loc'][-1]}: {detail['msg'].removeprefix('Value error, ')}." for detail in error.errors())
        return _build_error_response(request, 422, " ".join(messages))
    status = 404 if isinstance(error, FailureNotFoundError) else 409
    return _build_error_response(request, status, str(error))


def _build_error_response(request: Request, status: int, text: str) -> Response:
    """Return `text` as JSON for API clients, and as an HTML page if the request accepts text/html."""
    accepts_html = "text/html" in request.headers.get("accept", "")
    if request.url.path.startswith("/api/") and not accepts_html:
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
        return JSONResponse({"detail": text}, status, headers)
    if status == 401:
        return login.redirect_to_login(request)
    return render_page(request, "error", status, error_message=text)
