"""The review queue, reviews, classes and the data set that they make."""

import threading
import zipfile
from pathlib import Path
from typing import Annotated, Any, cast

from fastapi import APIRouter, Query, Request, Response

from millsight.core.parallel import WORKER_COUNT
from millsight.imaging.conversion import encode_jpeg, resize_image
from millsight.imaging.io import read_image
from millsight.station.review_export import generate_dataset_files
from millsight.station.review_queue import QueueGroup, build_queue
from millsight.station.review_service import ReviewOutcome
from millsight.store.filters import JsonRow, PageRequest
from millsight.store.review_targets import (
    ReviewObject,
    TargetKey,
    TargetKind,
    load_review_target,
    read_target_file,
)
from millsight.store.reviews import StoredReview, count_reviewed, list_reviews, load_review
from millsight.web.middleware import API_PREFIX, require_editor
from millsight.web.routes.common import (
    BigIdPath,
    CoilIdQuery,
    IdPath,
    PageDep,
    StationDep,
    UsernameDep,
    build_page,
    create_download,
    describe_file_response,
)
from millsight.web.schemas import Name, Named, NewReview, Page, Queue, Review, SavedReview, Subject

router = APIRouter(tags=["review"])
# A page requests many images at once, and each may be huge.
_DECODE_SEMAPHORE = threading.Semaphore(WORKER_COUNT)
_MAX_COLOUR_FILE_BYTES = 2**23
_MAX_LISTED_REVIEWS = 100
_JPEG_QUALITY = 95


@router.get("/queue", response_model=Queue)
def get_queue(station: StationDep, coil: CoilIdQuery = None) -> Any:
    """What to review next, most useful first, in groups of similar defects."""
    with station.store.read() as connection:
        groups = [_describe_group(group) for group in build_queue(connection, coil)]
        return {"groups": groups, "reviewed": count_reviewed(connection)}


@router.get("/classes")
def get_classes(station: StationDep) -> list[str]:
    """The model's, then those that people added."""
    return station.review_service.list_classes()


@router.post("/classes")
def add_class(station: StationDep, body: Named) -> Named:
    """A name that differs from a known one only in case or spacing is that class."""
    return Named.model_construct(name=station.review_service.add_class(body.name))


@router.delete("/classes", status_code=204)
def remove_class(station: StationDep, name: Annotated[Name, Query()]) -> None:
    """Remove an added class. One that the model or a review uses gives 409."""
    station.review_service.remove_class(name)


def _add_target_routes(kind: TargetKind) -> None:
    path = f"/{kind}s/{{id}}"

    @router.get(f"{path}/view", name=f"view_{kind}", **describe_file_response("image/jpeg"))
    def get_view(
        station: StationDep, id: BigIdPath, side: Annotated[int, Query(ge=16, le=8192)] = 480
    ) -> Response:
        """Upright, at 8 bits and no larger than `side`."""
        with _DECODE_SEMAPHORE:
            with station.store.read() as connection:
                content = read_target_file(connection, TargetKey(kind, id))
            pixels = read_image(content, colour=len(content) < _MAX_COLOUR_FILE_BYTES)
            height, width = pixels.shape[:2]
            scale = min(1, side / max(width, height))
            pixels = resize_image(
                pixels, max(1, round(width * scale)), max(1, round(height * scale))
            )
        return Response(encode_jpeg(pixels, _JPEG_QUALITY), media_type="image/jpeg")

    @router.get(f"{path}/review", name=f"get_{kind}_review", response_model=Subject)
    def get_review_target(station: StationDep, id: BigIdPath) -> Any:
        """What the model reported, the objects with reviews applied, and each review so far."""
        key = TargetKey(kind, id)
        with station.store.read() as connection:
            target = load_review_target(connection, key)
            reviews = list_reviews(connection, PageRequest(_MAX_LISTED_REVIEWS), key)
        return {
            "name": target.name,
            "width": target.width,
            "height": target.height,
            "view": f"{API_PREFIX}/{kind}s/{id}/view",
            "model": target.model_id,
            "reason": target.reason,
            "coil": target.coil_id,
            "found": target.detections,
            "objects": target.objects,
            "reviews": reviews[::-1],
            "version": target.version,
        }

    @router.post(f"{path}/review", name=f"review_{kind}", response_model=SavedReview)
    def save_review(
        station: StationDep, username: UsernameDep, id: BigIdPath, body: NewReview, request: Request
    ) -> Any:
        """State all that the image shows. Any other detection was a false alarm."""
        _authorize_review(request, kind)
        objects = cast(
            "list[ReviewObject] | None", body.model_dump(exclude_none=True).get("objects")
        )
        outcome = station.review_service.save_review(
            TargetKey(kind, id), objects, username=username, note=body.note, based_on=body.based_on
        )
        return _describe_outcome(outcome)


_add_target_routes(TargetKind.IMAGE)
_add_target_routes(TargetKind.DEFECT)


@router.get("/reviews", response_model=Page[Review])
def get_reviews(station: StationDep, page: PageDep) -> Any:
    """Every review, including replaced and undone ones."""
    with station.store.read() as connection:
        return build_page(page, [_describe_review(row) for row in list_reviews(connection, page)])


@router.post("/reviews/{id}/undo", response_model=SavedReview)
def undo_review(station: StationDep, username: UsernameDep, id: IdPath, request: Request) -> Any:
    """Revert a review, and grade its coil again. A replaced or undone review gives 409."""
    with station.store.read() as connection:
        _authorize_review(request, load_review(connection, id).target_key.kind)
    return _describe_outcome(station.review_service.undo_review(id, username))


@router.get("/reviews/data-set.zip", **describe_file_response("application/zip"))
def export_reviews(station: StationDep) -> Response:
    """Each reviewed image with its latest review, as COCO JSON."""

    def write_archive(path: Path) -> None:
        with zipfile.ZipFile(path, "w") as archive, station.store.read() as connection:
            for name, content in generate_dataset_files(connection):
                archive.writestr(name, content)

    return create_download("reviews.zip", "application/zip", write_archive)


def _authorize_review(request: Request, kind: TargetKind) -> None:
    if kind is TargetKind.DEFECT:  # Dismissing a defect can release its coil, as an override does.
        require_editor(request.state.identity)


def _describe_review(review: StoredReview) -> JsonRow:
    return vars(review) | {"can_undo": review.can_undo}


def _describe_outcome(outcome: ReviewOutcome) -> JsonRow:
    return _describe_review(outcome.review) | {"grade": outcome.grade}


def _describe_group(group: QueueGroup) -> JsonRow:
    items = [
        {
            "kind": item.key.kind.value,
            "id": item.key.id,
            "why": item.priority.reason,
            "size": item.size,
            "found": item.detections,
        }
        for item in group.items
    ]
    return {
        "name": group.name,
        "label": group.label,
        "why": group.reason,
        "waiting": group.item_count,
        "items": items,
    }
