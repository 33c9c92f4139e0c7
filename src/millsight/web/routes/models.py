"""Importing, calibrating, retraining, promoting and rolling back models."""

import tempfile
from pathlib import Path as FilePath
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request
from starlette.concurrency import run_in_threadpool

from millsight.evaluation.score_table import ScoreTable
from millsight.station.bundle_upload import unpack_bundle
from millsight.station.retraining_process import RetrainingStatus
from millsight.station.services import Station
from millsight.station.threshold_service import save_thresholds, score_reviews
from millsight.store.models import StoredModel, load_stored_model, save_model_name
from millsight.store.request_errors import NotFoundError
from millsight.store.reviews import count_reviewed
from millsight.web.model_schemas import ModelName, NewThresholds
from millsight.web.routes import shadow
from millsight.web.routes.common import EditorNameDep, StationDep
from millsight.web.schemas import (
    KnownModel,
    Models,
    Name,
    NewTraining,
    Promotion,
    Rollback,
    Training,
)

router = APIRouter(tags=["models"])
router.include_router(shadow.router)
ModelIdPath = Annotated[str, Path(pattern="^[0-9a-f]{16}$")]
_ZIP_BODY_SCHEMA = {
    "requestBody": {
        "content": {"application/zip": {"schema": {"type": "string", "format": "binary"}}}
    }
}


@router.get("/models", response_model=Models)
def get_models(station: StationDep) -> Any:
    """Newest first. A retrained model has its comparison with the one it started from."""
    status = station.retraining.status  # First, so that the model of a finished one is listed.
    summary = station.model_registry.get_summary()
    with station.store.read() as connection:
        review_count = count_reviewed(connection)
    return {
        "in_use": summary.active_model_id,
        "on_lines": summary.line_model_id,
        "previous": summary.rollback_model_id,
        "items": summary.models,
        "history": summary.history,
        "version": summary.version,
        "training": status and _describe_retraining(status),
        "reviewed": review_count,
        "replay": ["/".join(path.parts[-2:]) for path in station.retraining.replay_paths],
    }


@router.post("/models", status_code=201, response_model=KnownModel, openapi_extra=_ZIP_BODY_SCHEMA)
async def import_model(
    request: Request,
    station: StationDep,
    username: EditorNameDep,
    name: Annotated[Name | None, Query()] = None,
) -> Any:
    """The body is a ZIP file of a bundle's directory. The model is listed, but not yet used."""
    content = await request.body()

    def import_content() -> StoredModel:
        with tempfile.TemporaryDirectory() as directory:
            bundle = unpack_bundle(content, FilePath(directory))
            return _get_model(station, station.model_registry.import_bundle(bundle, name, username))

    return await run_in_threadpool(import_content)


@router.put("/models/{id}/name", response_model=KnownModel)
def name_model(station: StationDep, _: EditorNameDep, id: ModelIdPath, body: ModelName) -> Any:
    """The name is for people. Records still give the id."""
    with station.store.write() as connection:
        save_model_name(connection, id, body.name)
    return _get_model(station, id)


@router.get("/models/{id}/scores")
def get_model_scores(station: StationDep, id: ModelIdPath) -> ScoreTable:
    """Each class's highest score in each of the latest reviewed images."""
    return score_reviews(station.store, station.model_registry.load_model(id))


@router.post("/models/{id}/calibrations", status_code=201, response_model=KnownModel)
def calibrate_model(
    station: StationDep, username: EditorNameDep, id: ModelIdPath, body: NewThresholds
) -> Any:
    """Save a copy of this model with other thresholds. It is listed, but not yet used."""
    new_id = save_thresholds(station.model_registry, id, body.thresholds, body.name, username)
    return _get_model(station, new_id)


@router.post("/models/{id}/promotion", name="promote", response_model=Models)
def promote_model(
    station: StationDep,
    username: EditorNameDep,
    id: ModelIdPath,
    body: Promotion | None = None,
) -> Any:
    """Use this model here and on the store's lines. Concerns give 409, unless waived."""
    body = body or Promotion()
    station.model_registry.promote_model(id, username, body.despite_concerns, body.based_on)
    return get_models(station)


@router.post("/rollback", response_model=Models)
def roll_back(station: StationDep, username: EditorNameDep, body: Rollback | None = None) -> Any:
    """Undo the last promotion."""
    station.model_registry.roll_back(username, body.based_on if body else None)
    return get_models(station)


@router.post("/training", status_code=202)
def start_training(station: StationDep, body: NewTraining) -> Training:
    """Retrain the model in use from the reviews. The result is never promoted by itself."""
    return _describe_retraining(station.retraining.start(body.minutes))


@router.get("/training")
def get_training(station: StationDep) -> Training:
    """The latest retraining, also from before a restart."""
    if (status := station.retraining.status) is None:
        raise NotFoundError("there has been no training at this station")
    return _describe_retraining(status)


@router.delete("/training", status_code=204)
def stop_training(station: StationDep) -> None:
    """Stop a running retraining. It gives no model."""
    station.retraining.stop()


def _get_model(station: Station, model_id: str) -> StoredModel:
    with station.store.read() as connection:
        return load_stored_model(connection, model_id)


def _describe_retraining(status: RetrainingStatus) -> Training:
    return Training(
        state=status.state.value,
        share=status.progress,
        status=status.message,
        model=status.model_id,
        started=status.start_time,
        interrupted=status.is_interrupted,
    )
