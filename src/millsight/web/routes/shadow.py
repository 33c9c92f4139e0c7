"""The model that runs in shadow beside the one in use."""

from typing import Any

from fastapi import APIRouter

from millsight.core.records import Inspection
from millsight.report.cards import build_inspection_card
from millsight.store.filters import PageRequest
from millsight.store.images import ImageFilter, list_images
from millsight.web.middleware import API_PREFIX
from millsight.web.model_schemas import Shadow, ShadowChoice
from millsight.web.routes.common import EditorNameDep, StationDep

router = APIRouter()


@router.get("/shadow", response_model=Shadow)
def get_shadow(station: StationDep) -> Any:
    """Where the shadow model and the model in use disagree on uploads."""
    report = station.shadow.build_report()
    if report is None:
        return {}
    records = dict(report.disagreements)
    with station.store.read() as connection:
        originals = list_images(connection, PageRequest(len(records)), ImageFilter(list(records)))
    pairs = report.verdict_pairs
    return {
        "model": report.model_id,
        "compared": sum(pair.upload_count for pair in pairs),
        "disagreed": sum(pair.upload_count for pair in pairs if not pair.is_same),
        "verdicts": [
            {"in_use": original, "shadow": verdict, "same_label": is_same, "count": count}
            for original, verdict, is_same, count in pairs
        ],
        "concerns": report.concerns,
        "disagreements": [
            {
                "in_use": original,
                "shadow": {key: original[key] for key in ("id", "time", "has_file")}
                | records[original["id"]],
            }
            for original in originals
        ],
        "error": report.error,
    }


@router.get("/shadow/cards", include_in_schema=False)
def get_shadow_cards(station: StationDep) -> Any:
    """`/shadow`, with each record in the form that the reports' drawing code takes."""
    state = get_shadow(station)
    for disagreement in state.get("disagreements", ()):
        for key, record in disagreement.items():
            card = {name: record.get(name) for name in ("id", "source", "verdict", "label")}
            card["drawing"] = build_inspection_card(Inspection.from_dict(record))
            if record["has_file"]:
                card["link"] = f"{API_PREFIX}/pictures/{record['id']}/view"
            disagreement[key] = card
    return state


@router.put("/shadow", response_model=Shadow)
def start_shadow(station: StationDep, username: EditorNameDep, body: ShadowChoice) -> Any:
    """Run this model on the latest uploads and all that follow. It never changes a verdict."""
    station.shadow.select_model(body.model, username)
    return get_shadow(station)


@router.delete("/shadow", status_code=204)
def stop_shadow(station: StationDep, username: EditorNameDep) -> None:
    """Stop the shadow model. Its results still count if it is promoted."""
    station.shadow.select_model(None, username)
