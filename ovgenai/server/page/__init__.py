"""The page for trying a model. Its files are served as they are, and load nothing from elsewhere."""

from importlib.resources import files

from fastapi import FastAPI, Response
from starlette.exceptions import HTTPException

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'"
)


def add_routes(app: FastAPI) -> None:
    own = {file.name: file for file in files(__package__).iterdir() if file.name.rpartition(".")[2] in _TYPES}

    @app.get("/page/{name}")
    async def asset(name: str) -> Response:
        if name not in own:
            raise HTTPException(404, "The page has no such file.")
        headers = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-cache"}
        return Response(own[name].read_bytes(), 200, headers, _TYPES[name.rpartition(".")[2]])

    @app.get("/")
    async def page() -> Response:
        return await asset("index.html")
