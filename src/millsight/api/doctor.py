"""`doctor`: whether this PC can run a line, and how fast."""

import math
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from millsight.api.line import line
from millsight.core.config_files import parse_config
from millsight.core.errors import ConfigError, MillsightError
from millsight.operations import checks
from millsight.operations.camera_checks import (
    CameraSample,
    FrameRepeater,
    check_camera,
    get_frame_size,
)
from millsight.operations.checks import CheckResult
from millsight.operations.connection_checks import check_plc_signals, check_receivers
from millsight.operations.health import HealthLevel, get_worst_level
from millsight.runtime.bundle import Bundle
from millsight.streaming.config import LineConfig, resolve_line_config
from millsight.streaming.sources.registry import resolve_sources
from millsight.streaming.sources.simulator import SIMULATOR

_MAX_SECONDS = 3600
_MAX_LOAD = 0.8
"""The fraction of the measured rate that leaves room for bursts of defects."""
_MIN_COVERAGE = 0.9


@dataclass
class DoctorReport:
    checks: list[CheckResult] = field(default_factory=list)
    megapixels_per_second: float | None = None
    """The rate that this PC held, for all cameras together. None if it was not measured."""
    max_speed_m_per_min: float | None = None
    """That rate as a speed of the strip. It needs `pixel_mm`."""

    @property
    def status(self) -> HealthLevel:
        return get_worst_level([check.status for check in self.checks])

    def to_dict(self) -> dict[str, Any]:
        return {"status": self.status, **asdict(self)}


def doctor(
    source: str | Path | None = None,
    *,
    config: str | Path | Mapping[str, Any] | None = None,
    model: str | Path | None = None,
    store: str | Path | None = None,
    out: str | Path | None = None,
    seconds: float = 10,
    speed_m_per_min: float | None = None,
) -> DoctorReport:
    """Check the PC, settings, model, store, receivers and cameras, and measure the PC's rate.

    It stores no result and sends no message. While a line runs on this PC, live cameras are not
    opened and the rate is not measured.

    Args:
        source: The line's source. Without it, the rate is measured on simulated strip.
        config: The path of a `line.toml`, or its content as a dictionary.
        model: A bundle's directory, or "starter". By default, the store's promoted model.
        store: A SQLite file or a PostgreSQL URL. By default, as for `line`.
        out: The line's output directory.
        seconds: How long the rate is measured. 0 skips that.
        speed_m_per_min: The top speed that the PC must hold. By default, that in `config`.

    Returns:
        `checks`, each with a `subject`, a `text` and a `status` of "ok", "warning" or "failed";
        the worst as `status`; and the measured `megapixels_per_second` and `max_speed_m_per_min`.
    """
    if not 0 <= seconds <= _MAX_SECONDS:
        raise ConfigError(f"--seconds must be from 0 to {_MAX_SECONDS}, not {seconds}")
    if speed_m_per_min is not None and not 0 < speed_m_per_min < math.inf:
        raise ConfigError(f"--speed-m-per-min must be above 0, not {speed_m_per_min}")
    report = DoctorReport()
    line_config = _check_settings(report, config)
    report.checks += checks.check_pc(len(line_config.camera) if line_config else 1)
    if out:
        report.checks.append(checks.check_directory("output", Path(out)))
    if line_config is None:
        return report
    findings = checks.check_store(store or line_config.store.url)
    model_check, bundle = checks.check_model(model or findings.promoted_path, line_config.grading)
    report.checks += [*findings.checks, model_check, *checks.check_product_models(line_config)]
    report.checks += check_receivers(line_config, line_config.name in findings.local_lines)
    report.checks += check_plc_signals(line_config)
    samples = _check_cameras(report, source, line_config, findings.local_lines)
    if seconds and findings.local_lines:
        text = f"not measured, since that would slow the line {findings.local_lines[0]}"
        report.checks.append(CheckResult("rate", HealthLevel.WARNING, text))
    elif seconds and bundle and samples:
        required_speed = speed_m_per_min or line_config.speed_m_per_min
        try:
            coverage = _measure_rate(report, samples, line_config, bundle, seconds)
            report.checks.append(_check_rate(report, required_speed, coverage, bool(source)))
        except MillsightError as error:
            report.checks.append(CheckResult("rate", HealthLevel.FAILED, str(error)))
    elif seconds:
        text = "not measured, since the model or a camera's frames are missing"
        report.checks.append(CheckResult("rate", HealthLevel.WARNING, text))
    return report


def _check_settings(
    report: DoctorReport, config: str | Path | Mapping[str, Any] | None
) -> LineConfig | None:
    try:
        line_config = resolve_line_config(config)
    except ConfigError as error:
        text = str(error).replace("\n  ", ": ", 1).replace("\n  ", "; ")
        report.checks.append(CheckResult("settings", HealthLevel.FAILED, text))
        return None
    text = f"{config} is valid" if isinstance(config, str | Path) else "valid"
    if not config:
        text = "none are given, so the defaults apply"
    report.checks.append(CheckResult("settings", HealthLevel.OK, text))
    return line_config


def _check_cameras(
    report: DoctorReport,
    source: str | Path | None,
    config: LineConfig,
    local_lines: tuple[str, ...],
) -> dict[str, CameraSample] | None:
    """Return each camera's frames by name, unless one has none. Without `source`, simulate them."""
    if not source:
        report.checks.append(CheckResult("cameras", HealthLevel.WARNING, "no source is given"))
        config = parse_config(
            LineConfig, config.model_dump(include={"simulator"}), "the simulator's settings"
        ).model_copy(update={"camera": config.camera})
    try:
        specs = resolve_sources(source or SIMULATOR, config, False)
    except MillsightError as error:
        report.checks.append(CheckResult("cameras", HealthLevel.FAILED, str(error)))
        return None
    if local_lines and (specs[0].live or not source):
        if source:
            text = f"not opened while the line {local_lines[0]} runs"
            report.checks.append(CheckResult("cameras", HealthLevel.WARNING, text))
        return None
    samples = {}
    for index, (spec, camera) in enumerate(zip(specs, config.camera, strict=True)):
        result, samples[camera.name] = check_camera(spec, config, index)
        if source:
            report.checks.append(result)
    return samples if all(sample.frames for sample in samples.values()) else None


def _measure_rate(
    report: DoctorReport,
    samples: Mapping[str, CameraSample],
    config: LineConfig,
    bundle: Bundle,
    seconds: float,
) -> float:
    """Run a line on `samples` in a temporary store. Record its rate, and return its coverage."""
    content = config.model_dump(include={"pixel_mm", "screen"})
    content["camera"] = [
        camera.model_dump(exclude_unset=True)
        | {"bits": camera.bits or _get_bits(samples, camera.name)}
        for camera in config.camera
    ]
    repeater = FrameRepeater(samples, seconds)
    sources = {name: repeater.generate_frames(name) for name in samples}
    with tempfile.TemporaryDirectory() as directory:
        summary = line(sources, directory, config=content, model=bundle.directory, store=directory)
    frames_per_second = repeater.frame_count / max(summary.seconds, 1e-3)
    pixel_count, row_counts = 0.0, []
    for camera in config.camera:
        sizes = [get_frame_size(frame, camera) for frame in samples[camera.name].frames]
        pixel_count += sum(rows * columns for rows, columns in sizes) / len(sizes)
        row_counts.append(sum(rows for rows, _ in sizes) / len(sizes) - camera.overlap_rows)
    report.megapixels_per_second = round(frames_per_second * pixel_count / 1e6, 1)
    if config.pixel_mm:
        rows_per_minute = 60 * frames_per_second * min(row_counts)
        report.max_speed_m_per_min = round(rows_per_minute * config.m_per_row, 1)
    return min((coil.coverage for coil in summary.coils), default=0)


def _get_bits(samples: Mapping[str, CameraSample], camera_name: str) -> int | None:
    bits = samples[camera_name].bits
    return bits if bits in (10, 12, 14, 16) else None


def _check_rate(
    report: DoctorReport, required_speed: float | None, coverage: float, has_source: bool
) -> CheckResult:
    status, max_speed = HealthLevel.OK, report.max_speed_m_per_min
    text = f"{report.megapixels_per_second:,.0f} megapixels a second"
    text += " on the source's frames" if has_source else " on simulated strip"
    if max_speed is not None:
        text += f", or {max_speed:,.0f} m/min"
    if required_speed and max_speed is None:
        status, text = HealthLevel.WARNING, f"{text}; a speed needs pixel_mm"
    elif required_speed and max_speed is not None:
        load = required_speed / max(max_speed, 1e-3)
        text += f"; {required_speed:,g} m/min takes {load:.0%} of that"
        if load > _MAX_LOAD:
            status = HealthLevel.FAILED if load > 1 else HealthLevel.WARNING
    if coverage < _MIN_COVERAGE:
        status = get_worst_level([status, HealthLevel.WARNING])
        text += f"; only {coverage:.0%} could be inspected, so good frames may be slower"
    return CheckResult("rate", status, text)
