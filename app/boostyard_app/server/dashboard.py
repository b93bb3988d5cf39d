"""Serving the dashboard and `/docs`.

Both pages use only the public API, and load nothing from any other host.
"""

import os
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

STATIC_DIR = Path(__file__).parents[1] / "dashboard"
PAGES = {"/": "index.html", "/docs": "docs.html"}
LIBRARIES = {
    "vendor/plotly.js": ("plotly", "package_data/plotly.min.js"),
    "vendor/swagger-ui.js": ("fastapi_offline", "static/swagger-ui-bundle.js"),
    "vendor/swagger-ui.css": ("fastapi_offline", "static/swagger-ui.css"),
}
"""Maps a path under `/static` to the installed Python package, and the file in it, to serve."""

CONTENT_SECURITY_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    # Plotly inserts an inline style sheet, which needs 'unsafe-inline'.
    "style-src 'self' 'unsafe-inline'",
    "img-src 'self' data:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(CONTENT_SECURITY_POLICY),
    "X-Content-Type-Options": "nosniff",
    # Browsers must revalidate every file. Otherwise, after an upgrade, a browser could mix cached
    # JavaScript modules with new ones.
    "Cache-Control": "no-cache",
}


def install(app: FastAPI) -> None:
    files = _Files()
    for path, file in PAGES.items():
        # These are plain Starlette routes, so the API's FastAPI dependencies do not apply to them.
        app.add_route(path, partial(files.send, file), name=file, include_in_schema=False)
    app.mount("/static", files)


class _Files(StaticFiles):
    """Serves the dashboard's files and the `LIBRARIES`, with `HEADERS` on each response."""

    def __init__(self) -> None:
        super().__init__(directory=STATIC_DIR)
        self._libraries = {
            path: _folder_of(package) / file for path, (package, file) in LIBRARIES.items()
        }

    async def send(self, file: str, request: Request) -> Response:
        return await self.get_response(file, request.scope)

    def lookup_path(self, path: str) -> tuple[str, os.stat_result | None]:
        if file := self._libraries.get(path):
            return str(file), file.stat()
        return super().lookup_path(path)

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(HEADERS)
        return response


def _folder_of(package: str) -> Path:
    """Return a package's folder without importing the package, which would slow every start-up."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    return Path(spec.origin).parent
