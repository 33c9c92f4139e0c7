"""`accept`: the acceptance test of a line against agreed limits."""

from collections.abc import Mapping
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any

import millsight
from millsight.api.accept_frames import build_test_config, collect_frame_evidence
from millsight.api.accept_list import collect_list_evidence
from millsight.api.load import resolve_model
from millsight.core.config_files import parse_config, read_toml
from millsight.core.errors import ConfigError, DataError
from millsight.core.output import open_output_directory
from millsight.core.progress import Progress
from millsight.evaluation.acceptance.limits import AcceptanceLimits
from millsight.evaluation.acceptance.measurement import Measurement
from millsight.evaluation.acceptance.result import AcceptanceProtocol, build_acceptance_result
from millsight.evaluation.class_mapping import ClassMapSource
from millsight.report.acceptance import ACCEPTANCE_FILES, PROTOCOL_PAGE, stage_acceptance_files
from millsight.runtime.model import ImageModel, Model
from millsight.streaming.config import resolve_line_config


def accept(
    data: str | Path,
    limits: str | Path | Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    class_map: ClassMapSource = None,
    model: str | Path | Model | None = None,
    config: str | Path | Mapping[str, Any] | None = None,
    camera: str | None = None,
    consecutive: bool = False,
    split: str | None = None,
    device: str | None = None,
    coil: str | None = None,
    store: str | Path | None = None,
    section: tuple[float, float] | None = None,
    from_tail: bool = False,
    progress: Progress | None = None,
) -> AcceptanceProtocol:
    """Test a line's detection and false alarms against limits.

    Args:
        data: A directory of labelled frames, which run through the line; or an inspector's defect
            list, as CSV or XLSX, against which stored coils are scored.
        limits: A TOML file of limits, or its content. Without any, the result is "inconclusive".
        out: A directory for `protocol.html`, `acceptance.json` and `defects.csv`. By default, no
            file is written.
        class_map: The model's class for each label: a dictionary, or a TOML file of one.
        model: For frames, a loaded model or a bundle's directory. By default, the starter.
        config: For frames, a `line.toml` or its content, for the pixel size and the camera.
        camera: For frames, the camera of `config` that took them, if it has several.
        consecutive: Whether each directory holds the consecutive frames of one coil.
        split: For frames, as for `evaluate`.
        device: For frames, as for `load`.
        coil: For a list, the stored coil's name or key. By default, the list's column `coil`.
        store: For a list, a SQLite file or a PostgreSQL URL.
        section: For a list, the start and end in metres of the part that the inspector examined.
        from_tail: Whether the list's positions, and `section`, count from the coil's tail.
        progress: Receives the fraction done.

    Returns:
        The content of `acceptance.json`. Its `result` is "pass", "fail" or "inconclusive".
    """
    if isinstance(limits, str | Path):
        parsed_limits = parse_config(AcceptanceLimits, read_toml(limits), limits)
    else:
        parsed_limits = parse_config(AcceptanceLimits, limits or {}, "the limits")
    path = Path(data)
    if not path.exists():
        raise DataError(f"{path}: no such file or directory")
    with ExitStack() as stack:
        if out is not None:
            output = stack.enter_context(
                open_output_directory(Path(out), "accept", ACCEPTANCE_FILES)
            )
        if path.is_dir() or path.suffix.lower() in (".yaml", ".yml", ".json"):
            _reject_options(
                "a defect list", coil=coil, store=store, section=section, from_tail=from_tail
            )
            test_config = build_test_config(resolve_line_config(config), camera, consecutive)
            if parsed_limits.needs_pixel_size and not test_config.pixel_mm:
                raise ConfigError(
                    "limits by size, per km or per m2 need the pixel size: give --config, a "
                    "line.toml with pixel_mm"
                )
            loaded_model = resolve_model(model, device)
            if not isinstance(loaded_model, ImageModel):
                raise ConfigError(f"{loaded_model.bundle.directory}: this model reads tables")
            evidence = collect_frame_evidence(
                path,
                loaded_model,
                test_config,
                consecutive=consecutive,
                split=split,
                class_map=class_map,
                progress=progress or Progress(),
            )
        else:
            _reject_options(
                "a directory of labelled frames",
                model=model,
                config=config,
                camera=camera,
                consecutive=consecutive,
                split=split,
                device=device,
            )
            evidence = collect_list_evidence(
                path,
                parsed_limits,
                coil_name=coil,
                store=store,
                class_map=class_map,
                section=section,
                from_tail=from_tail,
            )
        measurement = Measurement(evidence)
        result: AcceptanceProtocol = {
            **build_acceptance_result(evidence, measurement, parsed_limits),
            "data": path.as_posix(),
            "time": datetime.now().astimezone().isoformat(timespec="seconds"),
            "version": millsight.__version__,
        }
        if out is not None:
            stage_acceptance_files(output, result, measurement)
            output.commit(last=PROTOCOL_PAGE)
    return result


def _reject_options(expected_data: str, **options: Any) -> None:
    if names := ", ".join(f"--{name.replace('_', '-')}" for name in options if options[name]):
        raise ConfigError(f"{names} can be used only with {expected_data}")
