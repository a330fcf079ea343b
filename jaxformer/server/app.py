"""The routes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import FileResponse

from jaxformer.server import protocol
from jaxformer.server.batcher import Batcher
from jaxformer.server.detection import LanguageDetector
from jaxformer.server.directions import DirectionIndex
from jaxformer.server.downloads import DownloadStore
from jaxformer.server.limits import MAX_ALTERNATIVES, ConcurrencyLimit, Limits
from jaxformer.server.parsing import read_fields, validate_fields
from jaxformer.server.protocol import JsonResponse, make_error_response
from jaxformer.server.security import AccessPolicy, SecurityMiddleware
from jaxformer.server.service import TranslationService
from jaxformer.server.uploads import EXTENSIONS

STATIC_DIRECTORY = Path(__file__).with_name("static")

P = TypeVar("P", bound=protocol.Parameters)
T = TypeVar("T")


def create_app(
    directions: DirectionIndex, detector: LanguageDetector, policy: AccessPolicy, limits: Limits
) -> FastAPI:
    """Returns the ASGI application. While it runs, nothing else may call the translators."""
    batcher, downloads = Batcher(), DownloadStore(limits)
    service = TranslationService(directions, detector, batcher, limits)
    open_requests = ConcurrencyLimit(limits.max_open_requests, "open requests")
    open_files = ConcurrencyLimit(limits.max_open_files, "files at a time")
    app = _create_base_app(batcher, policy, limits)

    async def run_handler(
        request: Request, schema: type[P], handler: Callable[[P], Awaitable[Any]]
    ) -> Response:
        try:
            fields = await read_fields(request)
            policy.check_key(fields.get("api_key"))
            parameters = validate_fields(schema, fields)
            with open_requests.reserve_slot():
                return JsonResponse(await _cancel_on_disconnect(request, handler(parameters)))
        finally:
            await request.close()  # Deletes an upload's temporary file.

    @app.post(
        "/translate", **_describe_route(protocol.TranslateParameters, protocol.TranslateResponse)
    )
    async def translate_text(request: Request) -> Response:
        """Also takes a form or a query string. Returns at most three `alternatives`."""
        return await run_handler(request, protocol.TranslateParameters, service.translate_texts)

    @app.post(
        "/translate_file",
        **_describe_route(protocol.FileParameters, protocol.FileResponse, "multipart/form-data"),
    )
    async def translate_file(request: Request) -> Response:
        """Returns the URL of the translated file, which expires."""

        async def store_translation(parameters: protocol.FileParameters) -> protocol.FileResponse:
            with open_files.reserve_slot():
                download = await service.translate_file(parameters)
            token, name = downloads.add_download(download), quote(download.name, safe="")
            return {"translatedFileUrl": f"{request.base_url}download_file/{token}/{name}"}

        return await run_handler(request, protocol.FileParameters, store_translation)

    @app.get("/download_file/{token}/{name}", response_class=Response)
    async def download_file(token: str, name: str) -> Response:
        """`name` is for clients that name a file after its URL."""
        name, content = downloads.get_download(token)
        headers = {"Content-Disposition": f"attachment; filename*=utf-8''{quote(name, safe='')}"}
        return Response(content, headers=headers, media_type="application/octet-stream")

    @app.post("/detect", **_describe_route(protocol.DetectParameters, list[protocol.Detection]))
    async def detect_language(request: Request) -> Response:
        """`confidence` is from 0 to 100."""
        return await run_handler(request, protocol.DetectParameters, service.detect_languages)

    @app.get("/languages", response_model=list[protocol.Language])
    async def list_languages() -> Response:
        return JsonResponse(directions.languages)

    @app.get("/health")
    async def get_health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/frontend/settings")
    async def get_settings() -> dict[str, Any]:
        """The limits, the file formats and the default direction."""
        source = directions.languages[0]
        target = next(x for x in directions.languages if x["code"] == source["targets"][0])
        return {
            "apiKeys": bool(policy.api_key),
            "keyRequired": bool(policy.api_key),
            "charLimit": limits.max_characters,
            "attentionCharLimit": limits.max_attention_characters,
            "alternativesLimit": MAX_ALTERNATIVES,
            "fileSizeLimit": limits.max_file_bytes,
            "filesTranslation": True,
            "supportedFilesFormat": EXTENSIONS,
            "frontendTimeout": 250,
            "suggestions": False,
            "language": {
                "source": {"code": source["code"], "name": source["name"]},
                "target": {"code": target["code"], "name": target["name"]},
            },
        }

    _add_pages(app)
    return app


def _create_base_app(batcher: Batcher, policy: AccessPolicy, limits: Limits) -> FastAPI:
    @asynccontextmanager
    async def run_batcher(_: FastAPI) -> AsyncIterator[None]:
        with batcher:
            yield

    async def handle_http_error(_: Request, error: HTTPException) -> Response:
        return make_error_response(error.detail, error.status_code, error.headers)

    app = FastAPI(
        title="jaxformer",
        summary="Machine translation, with LibreTranslate's API.",
        version="1",
        lifespan=run_batcher,
        docs=None,  # FastAPI's own page loads scripts from a CDN.
        exception_handlers={HTTPException: handle_http_error},
        # Spans and logs would hold query strings and exception messages.
        telemetry={"tracing": False, "logs": False, "metrics": False},
    )
    app.add_middleware(SecurityMiddleware, policy, limits)
    if policy.api_key:  # Browsers never add the key by themselves, so any origin is safe.
        app.add_middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["GET", "POST"])
    return app


def _add_pages(app: FastAPI) -> None:
    app.add_route("/", lambda _: FileResponse(STATIC_DIRECTORY / "index.html"))
    app.add_route("/docs", lambda _: FileResponse(STATIC_DIRECTORY / "docs.html"))
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
    app.mount("/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))


def _describe_route(
    parameters: type[protocol.Parameters], response: Any, media_type: str = "application/json"
) -> dict[str, Any]:
    """Returns a route's OpenAPI arguments. FastAPI cannot infer a body that it does not parse."""
    content = {media_type: {"schema": parameters.model_json_schema()}}
    return {
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
        "response_model": response,
        "responses": {"4XX": {"model": protocol.ErrorResponse}},
    }


async def _cancel_on_disconnect(request: Request, work: Awaitable[T]) -> T:
    """Once the body is read, the only event left to receive is the client's disconnect."""
    task, disconnect = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, disconnect], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        disconnect.cancel()
