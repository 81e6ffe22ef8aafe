"""The application's routes."""

import sqlite3
import time
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import (
    FileResponse,
    HTMLResponse,
    JSONResponse,
    PlainTextResponse,
    Response,
)
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from jaxdet.core.errors import JaxdetError
from jaxdet.io.files import format_csv
from jaxdet.monitoring.cases.records import Label
from jaxdet.monitoring.reporting.report import create_environment
from jaxdet.reviewing import cameras, queries
from jaxdet.reviewing.compliance import COLUMNS, SummaryRequest, summarize_compliance
from jaxdet.reviewing.security import HEALTH_PATH, AccessControl
from jaxdet.reviewing.store import ReviewStore

MAX_REASON_LENGTH = 1000
MAX_SHOWN_ROWS = 500


class Review(BaseModel):
    label: Label | None
    reason: Annotated[str, Field(max_length=MAX_REASON_LENGTH)] = ""


def create_application(store: ReviewStore, token: str, host_names: Collection[str]) -> Starlette:
    routes = _Routes(store)
    return Starlette(
        routes=[
            Route(HEALTH_PATH, routes.get_health),
            Route("/api/events", routes.list_events),
            Route("/api/spot-checks", routes.list_spot_checks),
            Route("/api/choices", routes.list_choices),
            Route("/api/error-rates", routes.list_error_rates),
            Route("/api/cameras", routes.list_cameras),
            Route("/api/reviews/{id}", routes.save_review, methods=["PUT"]),
            Route("/api/summary.{format}", routes.get_summary),
            Route("/media/{kind}", routes.get_media),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ],
        middleware=[Middleware(AccessControl, token, host_names)],
        exception_handlers={
            ValidationError: _report_invalid_request,
            **dict.fromkeys((JaxdetError, sqlite3.Error, OSError), _report_storage_error),
        },
    )


class _Routes:
    def __init__(self, store: ReviewStore) -> None:
        self._store = store
        self._directory = store.directory
        self._templates = create_environment("jaxdet.reviewing")

    def get_health(self, request: Request) -> Response:
        with self._store.open_database() as database:
            is_healthy = cameras.is_healthy(database)
            body: dict[str, Any] = {"status": "ok" if is_healthy else "not watching"}
            if request.state.is_authorized:
                body["cameras"] = {x["name"]: x["state"] for x in cameras.list_cameras(database)}
        return JSONResponse(body, 200 if is_healthy else 503)

    def list_events(self, request: Request) -> Response:
        return self._list_page(queries.list_events, request)

    def list_spot_checks(self, request: Request) -> Response:
        return self._list_page(queries.list_spot_checks, request)

    def list_choices(self, request: Request) -> Response:
        with self._store.open_database() as database:
            return JSONResponse(queries.list_choices(database))

    def list_error_rates(self, request: Request) -> Response:
        with self._store.open_database() as database:
            return JSONResponse(queries.estimate_error_rates(database))

    def list_cameras(self, request: Request) -> Response:
        with self._store.open_database() as database:
            return JSONResponse(cameras.list_cameras(database))

    async def save_review(self, request: Request) -> Response:
        review = Review.model_validate_json(await request.body())
        arguments = request.path_params["id"], review.label, review.reason
        if not await run_in_threadpool(self._store.save_review, *arguments):
            raise HTTPException(404, "The monitor has replaced this one. Reload the page.")
        return JSONResponse(review.model_dump())

    def get_summary(self, request: Request) -> Response:
        """Return `csv`, a printable `html` page, or the `table` that the application embeds."""
        parameters = SummaryRequest.model_validate(_get_parameters(request))
        if (name := request.path_params["format"]) not in ("csv", "html", "table"):
            raise HTTPException(404)
        with self._store.open_database() as database:
            summary = summarize_compliance(database, parameters)
        if name == "csv":
            text = format_csv(summary["rows"], list(dict.fromkeys([parameters.by, *COLUMNS])))
            disposition = f'attachment; filename="compliance-by-{parameters.by}.csv"'
            return Response(text, 200, {"Content-Disposition": disposition}, "text/csv")
        page = self._templates.get_template("summary.html").render(
            summary, dates=parameters, now=time.time(), is_page=name == "html", limit=MAX_SHOWN_ROWS
        )
        return HTMLResponse(page)

    def get_media(self, request: Request) -> Response:
        path = self._find_media(request.path_params["kind"], request.query_params.get("id", ""))
        if not path or not (resolved := self._directory.resolve_file(path)):
            raise HTTPException(404, "This file was not kept, or has expired.")
        media_type = {".jpg": "image/jpeg", ".mp4": "video/mp4"}.get(resolved.suffix)
        if media_type is None:
            raise HTTPException(404)
        return FileResponse(resolved, media_type=media_type)

    def _find_media(self, kind: str, key: str) -> Path | None:
        """Look the path up in the database, so that a request never names a file."""
        if kind == "preview":
            return self._directory.get_preview_path(key)
        with self._store.open_database() as database:
            if kind == "frame":
                case = next(database.read_cases("WHERE id = ?", key), None)
                return self._directory.find_frame(case.frame) if case else None
            event = next(database.read_events("WHERE id = ?", key), None)
        if event and kind == "clip":
            return self._directory.clips / f"{event.id}.mp4"
        return self._directory.path / event.snapshot if event and event.snapshot else None

    def _list_page(self, list_rows: Any, request: Request) -> Response:
        filters = queries.Filters.model_validate(_get_parameters(request))
        with self._store.open_database() as database:
            rows = list_rows(database, self._directory, filters)
        return JSONResponse({"rows": rows, "is_last": len(rows) < queries.PAGE_SIZE})


def _get_parameters(request: Request) -> dict[str, str]:
    return {name: value for name, value in request.query_params.items() if value}


def _report_invalid_request(request: Request, error: Any) -> Response:
    details = error.errors()[0]
    return PlainTextResponse(f"{'.'.join(map(str, details['loc']))}: {details['msg']}", 400)


def _report_storage_error(request: Request, error: Exception) -> Response:
    return PlainTextResponse(f"The monitor's directory cannot be used: {error}", 503)
