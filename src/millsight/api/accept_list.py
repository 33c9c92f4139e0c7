"""The evidence of `accept` from stored coils and an inspector's defect list."""

from pathlib import Path

from millsight.core.coils import Coil, Span
from millsight.core.errors import ConfigError, DataError
from millsight.core.output import compute_file_checksum
from millsight.core.records import BUILT_IN_CLASSES
from millsight.evaluation.acceptance.evidence import (
    MM_PER_M,
    Evidence,
    LocatedDefect,
    StripEvidence,
    get_coil_cluster,
    measure_size,
)
from millsight.evaluation.acceptance.limits import AcceptanceLimits
from millsight.evaluation.class_mapping import ClassMapping, ClassMapSource
from millsight.store.coils import find_coil_id
from millsight.store.database import Store
from millsight.store.reported_coils import get_harmless_flags, load_reported_coil
from millsight.tabular.defect_list import ListedDefect, read_defect_list
from millsight.tabular.io.cells import normalize_table_name

# The inspector's length counter and the line's differ a little.
_MAX_LENGTH_RATIO = 1.02


def collect_list_evidence(
    path: Path,
    limits: AcceptanceLimits,
    *,
    coil_name: str | None,
    store: str | Path | None,
    class_map: ClassMapSource,
    section: Span | None,
    from_tail: bool,
) -> Evidence:
    """Return the stored coils that the list at `path` covers, for a test against `limits`.

    The keywords are those of `millsight.accept`.
    """
    if section and not 0 <= section[0] < section[1]:
        raise ConfigError(f"section must be a start and a later end, not {list(section)}")
    listed = _select_coils(path, read_defect_list(path), coil_name)
    with Store(store, create=False) as database, database.read() as connection:
        coils = [load_reported_coil(connection, find_coil_id(connection, name)) for name in listed]
        model_ids = sorted({name for coil in coils for name in coil.details.get("models", ())})
        is_harmless = get_harmless_flags(connection, model_ids)
    class_names = list(dict.fromkeys([*is_harmless, *BUILT_IN_CLASSES]))
    mapping = ClassMapping(class_map, class_names)
    notes = [
        "The store keeps no frames, so it is not checked that the model was not trained on them.",
        *dict.fromkeys(notice for coil in coils if (notice := coil.details.get("notice"))),
    ]
    if section:
        notes.append(f"Only the section from {section[0]:g} m to {section[1]:g} m was scored.")
    if from_tail:
        notes.append("The list's positions count from the coil's tail.")
    if count := sum(item.across is None for members in listed.values() for item in members):
        notes.append(f"Listed defects that match anywhere across the strip: {count:,}.")
    return Evidence(
        strips=[
            _build_strip(path, coil, members, mapping, section, from_tail)
            for coil, members in zip(coils, listed.values(), strict=True)
        ],
        mode="list",
        model_ids=model_ids,
        class_names=class_names,
        harmless_names={name for name in is_harmless if is_harmless[name]},
        class_map=mapping.pairs,
        data_checksum=compute_file_checksum(path),
        tolerance=(limits.across_tolerance_mm, limits.along_tolerance_m * MM_PER_M),
        notes=notes,
    )


def _select_coils(
    path: Path, listed: dict[str | None, list[ListedDefect]], coil_name: str | None
) -> dict[str, list[ListedDefect]]:
    named = {name: members for name, members in listed.items() if name}
    if coil_name is None:
        if not named:
            raise ConfigError(f"{path}: the list has no column 'coil', so name one with --coil")
        return named
    # A spreadsheet drops the leading zeros of a number.
    key = normalize_table_name(coil_name).lstrip("0")
    groups = [
        members
        for name, members in listed.items()
        if name is None or normalize_table_name(name).lstrip("0") == key
    ]
    if groups:
        return {coil_name: [item for members in groups for item in members]}
    raise DataError(f"{path}: no row has the coil {coil_name!r}; there are: {', '.join(named)}")


def _build_strip(
    path: Path,
    coil: Coil,
    listed: list[ListedDefect],
    mapping: ClassMapping,
    section: Span | None,
    from_tail: bool,
) -> StripEvidence:
    if not coil.metric:
        raise DataError(
            f"coil {coil.name} has positions in pixels, and a defect list has them in metres; "
            "inspect it with pixel_mm in line.toml"
        )
    length = coil.length * MM_PER_M

    def convert_along(span: Span) -> Span:
        return (length - span[1], length - span[0]) if from_tail else span

    start, end = 0.0, length
    if section:
        start, end = convert_along((section[0] * MM_PER_M, min(section[1] * MM_PER_M, length)))
    if end <= start:
        raise DataError(
            f"coil {coil.name} is {coil.length:g} m long, which leaves nothing to score"
        )
    references = []
    for item in listed:
        if item.along[0] > _MAX_LENGTH_RATIO * length:
            raise DataError(
                f"{path}: row {item.row_number}: {item.along[0] / MM_PER_M:g} m is beyond the "
                f"{coil.length:g} m of coil {coil.name}. Check the coil and the column's unit"
            )
        (x0, x1), (y0, y1) = item.across or (0, coil.width), convert_along(item.along)
        if not section or (y1 >= start and y0 <= end):
            box, label = (x0, y0, x1, y1), mapping.map_label(item.label)
            source, cluster = f"row {item.row_number}", get_coil_cluster(coil, box)
            references.append(LocatedDefect(label, box, item.size, item.face, source, cluster))
    reports = []
    for defect in coil.defects:
        (x0, x1), (y0, y1) = defect.across, (value * MM_PER_M for value in defect.along)
        if not defect.harmless and y1 >= start and y0 <= end:
            box, source = (x0, y0, x1, y1), f"coil {coil.name}, defect {defect.id}"
            size, cluster = measure_size(box), get_coil_cluster(coil, box)
            reports.append(LocatedDefect(defect.label, box, size, defect.face, source, cluster))
    return StripEvidence(
        coil=coil, references=references, reports=reports, section=(start, end), width=coil.width
    )
