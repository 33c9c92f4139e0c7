"""The class catalogue: pure functions from one state to the next."""

from millsight.commissioning.labelling import get_class, map_regions
from millsight.commissioning.state import CatalogueClass, CommissioningState
from millsight.core.class_names import normalize_class_name
from millsight.core.errors import ConfigError
from millsight.datasets.class_lists import BACKGROUND_LABELS, IGNORE_LABEL
from millsight.datasets.directory_names import is_clean_directory_name
from millsight.store.request_errors import ConflictError

MAX_CLASS_COUNT = 100
_MAX_NAME_LENGTH = 100
UNLABELLED_NAME = "?"
"""What the editor shows on a candidate."""


def add_class(state: CommissioningState, name: str, harmless: bool = False) -> CommissioningState:
    """Return `state` with a new class `name`, which raises no alarm if it is `harmless`."""
    if len(state.classes) >= MAX_CLASS_COUNT:
        raise ConflictError(f"the catalogue has reached its limit of {MAX_CLASS_COUNT} classes")
    entry = CatalogueClass(name=_validate_new_name(state, name), harmless=harmless)
    return state.model_copy(update={"classes": (*state.classes, entry)})


def set_harmless(state: CommissioningState, name: str, harmless: bool) -> CommissioningState:
    """Return `state` with the class `name` marked `harmless`, or not."""
    entry = get_class(state, name)
    return _replace_class(state, entry, entry.model_copy(update={"harmless": harmless}))


def rename_class(state: CommissioningState, name: str, new_name: str) -> CommissioningState:
    """Return `state` with the class `name`, and each of its labels, called `new_name`."""
    entry = get_class(state, name)
    new_name = _validate_new_name(_replace_class(state, entry, None), new_name)
    changes = {"name": new_name, "former_names": (entry.name, *entry.former_names)}
    state = _replace_class(state, entry, entry.model_copy(update=changes))
    return _replace_label(state, entry.name, new_name)


def merge_classes(state: CommissioningState, name: str, target_name: str) -> CommissioningState:
    """Return `state` with the labels of the class `name` moved to the class `target_name`."""
    entry, target = get_class(state, name), get_class(state, target_name)
    if entry == target:
        raise ConflictError(f"the class {entry.name!r} cannot be merged into itself")
    former_names = (*target.former_names, entry.name, *entry.former_names)
    state = _replace_class(state, target, target.model_copy(update={"former_names": former_names}))
    return _replace_label(_replace_class(state, entry, None), entry.name, target.name)


def delete_class(state: CommissioningState, name: str) -> CommissioningState:
    """Return `state` without the class `name`. Its objects become unlabelled, and never clean."""
    entry = get_class(state, name)
    return _replace_label(_replace_class(state, entry, None), entry.name, None)


def map_former_names(classes: tuple[CatalogueClass, ...]) -> dict[str, str]:
    """Return the current name for each name that one of `classes` has, or has had."""
    former = {name: entry.name for entry in classes for name in entry.former_names}
    return former | {entry.name: entry.name for entry in classes}


def _validate_new_name(state: CommissioningState, name: str) -> str:
    name = " ".join(name.split())
    key = normalize_class_name(name)
    if not (key and name.isprintable() and len(name) <= _MAX_NAME_LENGTH):
        raise ConfigError(f"a class name needs 1 to {_MAX_NAME_LENGTH} printable characters")
    if is_clean_directory_name(name) or name in (*BACKGROUND_LABELS, IGNORE_LABEL, UNLABELLED_NAME):
        raise ConfigError(f"{name!r} cannot name a class. Clean metal needs none: use No defect")
    for entry in state.classes:
        if normalize_class_name(entry.name) == key:
            raise ConflictError(f"the class {entry.name!r} exists already; merge into it instead")
    return name


def _replace_class(
    state: CommissioningState, old: CatalogueClass, new: CatalogueClass | None
) -> CommissioningState:
    classes = (new if entry == old else entry for entry in state.classes)
    return state.model_copy(update={"classes": tuple(filter(None, classes))})


def _replace_label(state: CommissioningState, old: str, new: str | None) -> CommissioningState:
    return map_regions(state, lambda region: region.label == old, {"label": new})
