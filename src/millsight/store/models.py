"""The models that a store knows, and which of them its lines should use."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

import sqlalchemy as sa

from millsight.core.grading_rules import GradingRules
from millsight.evaluation.retraining_comparison import RetrainingComparison
from millsight.store.database import upsert_row
from millsight.store.request_errors import NotFoundError
from millsight.store.schema.line import coils, get_utc_now, lines, models, promotions, rules
from millsight.store.schema.station import model_changes, model_names, retrainings

if TYPE_CHECKING:
    from millsight.runtime.bundle import Bundle


class ModelAction(StrEnum):
    """The values are stored in `model_changes.action`."""

    PROMOTION = "promoted"
    ROLLBACK = "rolled back to"


class ModelPromotion(NamedTuple):
    """A row of `promotions`, with the directory of its model's bundle."""

    id: int
    model_id: str
    path: str


@dataclass(frozen=True)
class StoredModel:
    """A registered model. A retrained one has `started_from` and `comparison`."""

    id: str
    time: datetime
    path: str
    method: str
    thresholds: dict[str, float]
    """The score threshold of each class."""
    started_from: str | None
    comparison: RetrainingComparison | None
    name: str | None = None

    @property
    def classes(self) -> list[str]:
        return list(self.thresholds)


@dataclass(frozen=True)
class StoredModelChange:
    """`who` changed the lines from the model `replaced` to `model`."""

    time: datetime
    who: str
    action: ModelAction
    model: str
    replaced: str


def register_model(connection: sa.Connection, bundle: "Bundle") -> None:
    """Add the model of `bundle`, or update its path."""
    first_time = connection.scalar(sa.select(models.c.added).where(models.c.id == bundle.id))
    row = {
        "id": bundle.id,
        "path": str(bundle.directory.resolve()),
        "method": bundle.manifest.method,
        "classes": [entry.model_dump() for entry in bundle.manifest.classes],
        "added": first_time or get_utc_now(),
    }
    upsert_row(connection, models, row, "id")


def save_model_name(connection: sa.Connection, model_id: str, name: str) -> None:
    """Call the registered model `model_id` `name`, or raise `NotFoundError`."""
    load_stored_model(connection, model_id)
    upsert_row(connection, model_names, {"model_id": model_id, "name": name}, "model_id")


def save_retraining(
    connection: sa.Connection, model_id: str, base_model_id: str, comparison: RetrainingComparison
) -> None:
    """Record that `model_id` was retrained from `base_model_id`, with their `comparison`."""
    row = {
        "model_id": model_id,
        "started_from": base_model_id,
        "comparison": comparison.model_dump(mode="json"),
    }
    upsert_row(connection, retrainings, row, "model_id")


def list_models(connection: sa.Connection, model_id: str | None = None) -> list[StoredModel]:
    """Return the registered models, newest first, or only the one with `model_id`."""
    columns = *retrainings.c["started_from", "comparison"], model_names.c.name
    query = sa.select(models, *columns).select_from(
        models.outerjoin(retrainings).outerjoin(model_names)
    )
    if model_id:
        query = query.where(models.c.id == model_id)
    return [
        StoredModel(
            id=row.id,
            time=row.added,
            path=row.path,
            method=row.method,
            thresholds={entry["name"]: entry["threshold"] for entry in row.classes},
            started_from=row.started_from,
            comparison=row.comparison and RetrainingComparison.model_validate(row.comparison),
            name=row.name,
        )
        for row in connection.execute(query.order_by(models.c.added.desc()))
    ]


def load_stored_model(connection: sa.Connection, model_id: str) -> StoredModel:
    """Return the registered model `model_id`, or raise `NotFoundError`."""
    if matches := list_models(connection, model_id):
        return matches[0]
    raise NotFoundError(f"there is no model {model_id}")


def find_latest_line_model(connection: sa.Connection) -> StoredModel | None:
    """Return the model of the line that reported last, if it is registered."""
    query = sa.select(lines.c.model_id).order_by(lines.c.updated.desc(), lines.c.name).limit(1)
    model_id = connection.scalar(query)
    return next(iter(list_models(connection, model_id)), None) if model_id else None


def load_rules_by_line(connection: sa.Connection) -> dict[str, GradingRules]:
    """Return the grading rules of each line's last coil."""
    query = sa.select(lines.c.name, rules.c.content).select_from(lines.join(coils).join(rules))
    return {row.name: GradingRules.model_validate(row.content) for row in connection.execute(query)}


def add_promotion(connection: sa.Connection, model_id: str) -> None:
    """Make the lines change to the registered model `model_id`."""
    connection.execute(promotions.insert().values(model_id=model_id, promoted=get_utc_now()))


def get_latest_promotion(connection: sa.Connection) -> ModelPromotion | None:
    """Return the promotion that the lines follow, if there has been one."""
    query = sa.select(promotions.c.id, promotions.c.model_id, models.c.path).join(models)
    row = connection.execute(query.order_by(promotions.c.id.desc()).limit(1)).first()
    return None if row is None else ModelPromotion(row.id, row.model_id, row.path)


def log_model_change(
    connection: sa.Connection, username: str, action: ModelAction, model_id: str, replaced_id: str
) -> None:
    """Record that `username` replaced the model `replaced_id` with `model_id` by `action`."""
    values = {"who": username, "action": action.value, "model": model_id, "replaced": replaced_id}
    connection.execute(model_changes.insert().values(time=get_utc_now(), **values))


def list_model_changes(connection: sa.Connection) -> list[StoredModelChange]:
    """Return every promotion and rollback, oldest first."""
    return [
        StoredModelChange(row.time, row.who, ModelAction(row.action), row.model, row.replaced)
        for row in connection.execute(sa.select(model_changes).order_by(model_changes.c.id))
    ]
