"""Inspecting uploaded images, and searching their records."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Depends, File, Query, Request, Response, UploadFile
from fastapi.responses import JSONResponse
from pydantic import Field

from millsight.core.records import Inspection, Verdict
from millsight.report.cards import build_inspection_card
from millsight.station.batch_executor import InspectionRequest
from millsight.store.filters import JsonRow, PageRequest
from millsight.store.images import ImageFilter, ReviewState, list_images
from millsight.store.review_targets import TargetKey, TargetKind, read_target_file
from millsight.store.reviews import StoredReview, get_latest_image_reviews
from millsight.web.middleware import API_PREFIX
from millsight.web.routes.common import (
    MAX_BIG_ID,
    BigIdPath,
    PageDep,
    StationDep,
    TextQuery,
    build_page,
    describe_file_response,
    get_first_or_404,
    get_username,
)
from millsight.web.schemas import SINGLE_LINE_PATTERN, Page, Picture

router = APIRouter(tags=["pictures"])
_BINARY_TYPE = "application/octet-stream"
_DEFAULT_NAME = "picture"
_MAX_NAME_LENGTH = 500
_MAX_FILE_COUNT = 256
_BINARY_BODY_SCHEMA = {
    "requestBody": {"content": {_BINARY_TYPE: {"schema": {"type": "string", "format": "binary"}}}}
}

NameQuery = Annotated[str, Query(max_length=_MAX_NAME_LENGTH, pattern=SINGLE_LINE_PATTERN)]
MinScoreQuery = Annotated[float | None, Query(ge=0, le=1, description="Replaces the thresholds.")]
KeepQuery = Annotated[bool, Query(description="Keep the file, for review. The record always is.")]


async def _get_image_filter(
    id: Annotated[list[Annotated[int, Field(ge=1, le=MAX_BIG_ID)]] | None, Query()] = None,
    verdict: Verdict | None = None,
    text: TextQuery = None,
    review: ReviewState | None = None,
) -> ImageFilter:
    return ImageFilter(ids=id, verdict=verdict, text=text, review_state=review)


ImageFilterDep = Annotated[ImageFilter, Depends(_get_image_filter)]


@router.post(
    "/pictures", name="inspect_picture", response_model=Picture, openapi_extra=_BINARY_BODY_SCHEMA
)
async def inspect_image(
    request: Request,
    name: NameQuery = _DEFAULT_NAME,
    min_score: MinScoreQuery = None,
    keep: KeepQuery = True,
) -> Response:
    """The body is the image's file. Its record is stored before the response is sent."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        detail = f"send the file itself as the body, or the form to {API_PREFIX}/picture-batches"
        return JSONResponse({"detail": detail}, 415)
    [record] = await _inspect_files(request, [(name, await request.body())], min_score, keep)
    return JSONResponse(record)


@router.post("/picture-batches", name="inspect_pictures", response_model=list[Picture])
async def inspect_images(
    request: Request,
    files: Annotated[list[UploadFile], File(max_length=_MAX_FILE_COUNT)],
    min_score: MinScoreQuery = None,
    keep: KeepQuery = True,
) -> Response:
    """Several files as a form. The records are in the same order."""
    contents = [
        ((file.filename or _DEFAULT_NAME)[:_MAX_NAME_LENGTH], await file.read()) for file in files
    ]
    return JSONResponse(await _inspect_files(request, contents, min_score, keep))


@router.get("/pictures", name="get_pictures", response_model=Page[Picture])
def get_images(station: StationDep, page: PageDep, image_filter: ImageFilterDep) -> Any:
    """`text` is part of a name, and `verdict` is the model's. `id` may be repeated."""
    with station.store.read() as connection:
        return build_page(page, list_images(connection, page, image_filter))


@router.get("/pictures/{id}", name="get_picture", response_model=Picture)
def get_image(station: StationDep, id: BigIdPath) -> Any:
    """An upload's record, as the model made it."""
    with station.store.read() as connection:
        records = list_images(connection, PageRequest(1), ImageFilter(ids=[id]))
    return get_first_or_404(records, f"picture {id}")


@router.get("/pictures/{id}/file", name="get_picture_file", **describe_file_response(_BINARY_TYPE))
def get_image_file(station: StationDep, id: BigIdPath) -> Response:
    """The file as it was sent."""
    with station.store.read() as connection:
        content = read_target_file(connection, TargetKey(TargetKind.IMAGE, id))
    return Response(content, media_type=_BINARY_TYPE)


@router.get("/cards", include_in_schema=False)
def get_cards(station: StationDep, page: PageDep, image_filter: ImageFilterDep) -> Response:
    """Records in the form that the reports' drawing code takes, with their reviews."""
    with station.store.read() as connection:
        records = build_page(page, list_images(connection, page, image_filter))
        reviews = get_latest_image_reviews(connection, [item["id"] for item in records["items"]])
    cards = [_build_card(record, reviews.get(record["id"])) for record in records["items"]]
    return JSONResponse(records | {"items": cards})


async def _inspect_files(
    request: Request, files: list[tuple[str, bytes]], min_score: float | None, keep_files: bool
) -> list[JsonRow]:
    username = await get_username(request)
    inspection_requests = [
        InspectionRequest(name, content, username, min_score, keep_files) for name, content in files
    ]
    request.app.state.station.executor.submit(inspection_requests)
    return [await asyncio.wrap_future(entry.result) for entry in inspection_requests]


def _build_card(record: JsonRow, review: StoredReview | None) -> dict[str, Any]:
    card = {name: record[name] for name in ("id", "source", "model", "verdict", "score", "reason")}
    card["size"] = record["width"], record["height"]
    card["drawing"] = build_inspection_card(Inspection.from_dict(record))
    card["objects"] = [
        {name: defect[name] for name in ("label", "score", "box")} for defect in record["defects"]
    ]
    if record["has_file"]:
        card["link"] = f"{API_PREFIX}/pictures/{record['id']}/view"
    if review:
        card["review"] = {"who": review.who, "time": review.time.isoformat()}
        card["review"]["objects"] = review.objects
    return card
