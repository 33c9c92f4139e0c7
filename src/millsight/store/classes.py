"""Defect classes that reviewers have added to the model's."""

from collections.abc import Sequence

import sqlalchemy as sa

from millsight.core.class_names import normalize_class_name
from millsight.store.request_errors import ConflictError, NotFoundError
from millsight.store.schema.station import classes, reviews


def list_added_classes(connection: sa.Connection) -> Sequence[str]:
    """Return their names, oldest first."""
    return connection.scalars(sa.select(classes.c.name).order_by(classes.c.id)).all()


def add_class(connection: sa.Connection, name: str) -> None:
    """Add the class `name`, which must differ from the others by more than its spelling."""
    connection.execute(classes.insert().values(key=normalize_class_name(name), name=name))


def remove_class(connection: sa.Connection, name: str) -> None:
    """Remove the added class `name`, unless a review that holds uses it."""
    key = normalize_class_name(name)
    use_count = sum(
        any(normalize_class_name(entry["label"]) == key for entry in objects or ())
        for objects in connection.scalars(sa.select(reviews.c.objects).where(reviews.c.latest))
    )
    if use_count:
        raise ConflictError(f"the class {name!r} is used in {use_count} of the reviewed images")
    if not connection.execute(classes.delete().filter_by(key=key)).rowcount:
        raise NotFoundError(f"there is no added class {name!r}")
