"""Render Jinja templates, with autoescaping."""

import json
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from cadnode.admin.formatting import format_count, format_name, format_person_name
from cadnode.version import __version__

_SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "min": 60}


def _format_timestamp(value: float | str) -> str:
    """Formats `value` in ISO 8601, which console.js converts to local time."""
    return value if isinstance(value, str) else datetime.fromtimestamp(value, UTC).isoformat(timespec="seconds")


def _format_duration(seconds: float) -> str:
    for unit, size in _SECONDS_PER_UNIT.items():
        if seconds >= 2 * size:
            return f"{seconds / size:.0f}\N{NO-BREAK SPACE}{unit}"
    decimals = 1 if seconds < 10 else 0
    return f"{seconds:.{decimals}f}\N{NO-BREAK SPACE}s"


def _format_patient_name(name: str | None) -> str:
    return format_person_name(name) or "No name"


def _format_value(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


_TEMPLATES = Environment(
    loader=PackageLoader("cadnode.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "format_timestamp": _format_timestamp,
    "format_duration": _format_duration,
    "format_patient_name": _format_patient_name,
    "format_value": _format_value,
    "format_count": format_count,
    "format_name": format_name,
}


def render_page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    """Renders `template` with `values` and the variables that all pages share."""

    def build_query(**changes: object) -> str:
        """Returns the request's query string, updated with `changes`."""
        fields = dict(request.query_params) | changes
        return "?" + urlencode({name: value for name, value in fields.items() if value})

    shared = {
        "principal": getattr(request.state, "principal", None),
        "path": request.url.path,
        "version": __version__,
        "query_params": request.query_params,
        "build_query": build_query,
        "status": status,
    }
    return HTMLResponse(_TEMPLATES.get_template(f"{template}.html").render(shared | values), status)
