"""The labelling loop of `millsight commission`."""

import threading
import zipfile
from collections import Counter
from pathlib import Path as FilePath
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Response

from millsight.commissioning import catalogue, labelling
from millsight.commissioning.candidates import compute_crop_window
from millsight.commissioning.catalogue import UNLABELLED_NAME
from millsight.commissioning.export import generate_dataset_files
from millsight.commissioning.state import CommissioningState, RoundFrame
from millsight.commissioning.training_request import explain_untrainable
from millsight.core.class_names import normalize_class_name
from millsight.core.errors import ImageError
from millsight.core.parallel import WORKER_COUNT
from millsight.imaging.conversion import encode_jpeg, resize_image
from millsight.imaging.io import read_image
from millsight.runtime.segmentation.network_input import normalize_exposure
from millsight.station.commissioning_service import CommissioningService
from millsight.store.request_errors import NotFoundError, compute_version, require_version
from millsight.web import commissioning_schemas as schemas
from millsight.web.middleware import API_PREFIX
from millsight.web.routes.common import (
    EditorNameDep,
    StationDep,
    create_download,
    describe_file_response,
)
from millsight.web.schemas import Name, NewReview, NewTraining

router = APIRouter(prefix="/commissioning", tags=["commissioning"])
_JPEG_QUALITY = 90
_MAX_SUSPECT_COUNT = 24
_DECODE_SEMAPHORE = threading.Semaphore(WORKER_COUNT)


async def _get_service(station: StationDep) -> CommissioningService:
    if station.commissioning is None:
        raise NotFoundError("this station was not started by millsight commission")
    return station.commissioning


ServiceDep = Annotated[CommissioningService, Depends(_get_service)]
FrameIdPath = Annotated[str, Path(pattern=schemas.FRAME_ID_PATTERN)]


@router.get("", response_model=schemas.CommissioningSummary)
def get_commissioning(station: StationDep, service: ServiceDep) -> Any:
    """The imaging check, the classes, the running job, the readiness and the suspect labels."""
    job = service.job  # First, so that the result of a finished one is included.
    loop = service.loop
    state, readiness = loop.state, loop.assess_readiness()
    label_counts = Counter(label for frame in state.frames.values() for label in frame.labels)
    return {
        "settings": state.settings,
        "imaging": loop.imaging,
        "classes": [
            {
                "name": entry.name,
                "harmless": entry.harmless,
                "frame_count": label_counts[entry.name],
            }
            for entry in state.classes
        ],
        "round_count": state.round_count,
        "frame_counts": Counter(frame.status for frame in state.frames.values()),
        "unused_frame_count": loop.count_unused_frames(),
        "training_obstacle": explain_untrainable(state),
        "job": job,
        "readiness": readiness,
        "model_directory": "/".join(loop.model_directory.parts[-2:]),
        "is_model_outdated": bool(readiness.model) and loop.is_model_outdated(),
        "is_model_in_use": readiness.model == station.model_registry.active_model.id,
        "suspects": loop.find_suspect_labels()[:_MAX_SUSPECT_COUNT],
    }


@router.get("/frames", response_model=list[schemas.CommissioningFrame])
def get_commissioning_frames(
    service: ServiceDep, round_number: Annotated[int | None, Query(alias="round", ge=1)] = None
) -> Any:
    """All frames of a `round`, or by default the unfinished frames of every round."""
    return [
        vars(frame)
        | {
            "status": frame.status,
            "regions": [
                vars(region)
                | {"window": compute_crop_window(region.box, frame.width, frame.height)}
                for region in frame.regions
            ],
        }
        for frame in service.loop.state.frames.values()
        if (frame.round == round_number if round_number else frame.is_unfinished)
    ]


@router.get("/frames/{id}/view", **describe_file_response("image/jpeg"))
def get_commissioning_view(
    service: ServiceDep,
    id: FrameIdPath,
    side: Annotated[int, Query(ge=16, le=8192)] = 480,
    region: int | None = None,
) -> Response:
    """The frame, or the window of one `region`, at an even brightness and at most `side` pixels."""
    frame = labelling.get_frame(service.loop.state, id)
    box_by_id = {entry.id: entry.box for entry in frame.regions}
    if region is not None and region not in box_by_id:
        raise NotFoundError(f"the frame has no region {region}")
    with _DECODE_SEMAPHORE:
        try:
            pixels = read_image(service.loop.copy_directory / frame.file_name, True, frame.bits)
        except ImageError as error:
            raise NotFoundError(f"the copy of {frame.name} cannot be read: {error}") from error
        pixels = normalize_exposure(pixels)
        if region is not None:
            x0, y0, x1, y1 = compute_crop_window(box_by_id[region], frame.width, frame.height)
            pixels = pixels[y0:y1, x0:x1]
        scale = min(1, side / max(pixels.shape[:2]))
        pixels = resize_image(pixels, *(max(1, round(n * scale)) for n in pixels.shape[1::-1]))
    return Response(encode_jpeg(pixels, _JPEG_QUALITY), media_type="image/jpeg")


@router.get("/frames/{id}/review", response_model=schemas.FrameReview)
def get_commissioning_review(service: ServiceDep, id: FrameIdPath) -> Any:
    """A frame's objects and candidates, in the form that the review editor takes."""
    frame = labelling.get_frame(service.loop.state, id)
    suspects = [entry for entry in service.loop.find_suspect_labels() if entry.frame_id == id]
    return vars(frame) | {
        "view": f"{API_PREFIX}/commissioning/frames/{id}/view",
        "status": frame.status,
        "objects": [
            {"label": region.label or UNLABELLED_NAME, "box": region.box, "mask": region.mask}
            for region in frame.regions
            if not region.is_dismissed
        ],
        "found": [
            {"label": UNLABELLED_NAME, "score": entry.score, "box": entry.box}
            for entry in suspects
            if entry.box
        ],
        "reason": suspects[0].message if suspects else None,
        "reviews": [],
        "version": _compute_frame_version(frame),
    }


@router.post("/frames/{id}/review", response_model=schemas.FrameReview)
def review_commissioning_frame(service: ServiceDep, id: FrameIdPath, body: NewReview) -> Any:
    """State all that the frame shows. An unknown label adds a class, and "?" leaves a candidate."""

    def apply_review(state: CommissioningState) -> CommissioningState:
        version = _compute_frame_version(labelling.get_frame(state, id))
        require_version("the frame", version, body.based_on)
        if body.objects is None:
            return labelling.set_frames_aside(state, [id])
        objects = []
        for entry in body.objects:
            label = None if entry.label == UNLABELLED_NAME else entry.label
            keys = {normalize_class_name(known.name) for known in state.classes}
            if label and normalize_class_name(label) not in keys:
                state = catalogue.add_class(state, label)
            objects.append(labelling.FrameObject(label, entry.box, entry.mask))
        return labelling.label_frame(state, id, objects)

    service.loop.update_state(apply_review)
    return get_commissioning_review(service, id)


def _compute_frame_version(frame: RoundFrame) -> str:
    return compute_version(frame.model_dump_json())


@router.post("/candidate-labels", status_code=204)
def label_candidates(service: ServiceDep, body: schemas.CandidateLabels) -> None:
    """Give several candidates one class, or say that they are no defects."""
    service.loop.update_state(labelling.label_candidates, body.ids, body.label)


@router.post("/frame-labels", status_code=204)
def label_frames(service: ServiceDep, body: schemas.FrameLabels) -> None:
    """Confirm that several frames have no further defect. Their candidates still need labels."""
    if body.set_aside:
        service.loop.update_state(labelling.set_frames_aside, body.ids)
    else:
        service.loop.update_state(labelling.confirm_frames, body.ids, body.label)


@router.post("/classes", status_code=204)
def add_commissioning_class(service: ServiceDep, body: schemas.NewCommissioningClass) -> None:
    """Add a class to the catalogue."""
    service.loop.update_state(catalogue.add_class, body.name, body.harmless)


@router.patch("/classes", status_code=204)
def change_commissioning_class(service: ServiceDep, body: schemas.CommissioningClassChange) -> None:
    """Mark a class harmless or not, rename it, or merge it into another."""

    def apply_change(state: CommissioningState) -> CommissioningState:
        if body.harmless is not None:
            state = catalogue.set_harmless(state, body.name, body.harmless)
        if body.new_name:
            state = catalogue.rename_class(state, body.name, body.new_name)
        if body.merge_into:
            state = catalogue.merge_classes(state, body.new_name or body.name, body.merge_into)
        return state

    service.loop.update_state(apply_change)


@router.delete("/classes", status_code=204)
def delete_commissioning_class(service: ServiceDep, name: Annotated[Name, Query()]) -> None:
    """Remove a class. Its objects become unlabelled candidates."""
    service.loop.update_state(catalogue.delete_class, name)


@router.post("/rounds", status_code=202)
def start_commissioning_round(service: ServiceDep, body: schemas.NewRound) -> None:
    """Select further frames. "readiness" adds only random held-out ones."""
    service.start_round(body.count, body.strategy)


@router.post("/training", status_code=202)
def start_commissioning_training(service: ServiceDep, body: NewTraining) -> None:
    """Train on the labelled frames, continuing from the last model."""
    service.start_training(body.minutes)


@router.delete("/job", status_code=204)
def stop_commissioning_job(service: ServiceDep) -> None:
    """Stop the running training or selection."""
    service.stop_job()


@router.post("/promotion", status_code=204)
def promote_commissioned_model(
    service: ServiceDep, username: EditorNameDep, body: schemas.CommissioningPromotion
) -> None:
    """Use the model here and on the lines. One that is not ready gives 409, unless waived."""
    service.promote_model(body.model, username, body.despite_concerns)


@router.get("/data-set.zip", **describe_file_response("application/zip"))
def export_commissioning_labels(service: ServiceDep) -> Response:
    """The completely labelled frames, as COCO JSON in train, val and test directories."""
    loop = service.loop

    def write_archive(path: FilePath) -> None:
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in generate_dataset_files(loop.state, loop.copy_directory):
                archive.writestr(name, content)

    return create_download("commissioning.zip", "application/zip", write_archive)
