"""The checks of `doctor` on the PC, the model and the store. None of them changes any result."""

import platform
import socket
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import millsight
from millsight.core.errors import MillsightError
from millsight.core.grading_rules import GradingRules
from millsight.core.records import UNKNOWN_LABEL
from millsight.core.resources import count_allowed_cores, get_available_memory
from millsight.operations.health import (
    HealthLevel,
    build_health_report,
    describe_disk,
    get_disk_level,
    measure_disks,
)
from millsight.runtime.bundle import Bundle
from millsight.store import health
from millsight.store.database import Store, get_head_revision, resolve_sqlite_path
from millsight.store.filesystems import is_network_path
from millsight.store.maintenance import list_line_hosts
from millsight.store.models import get_latest_promotion
from millsight.store.part_cells import list_cells
from millsight.store.queries import list_line_states
from millsight.streaming.config import LineConfig
from millsight.streaming.workers.window_inference import get_line_preprocessing

_MIN_BYTES_PER_CAMERA = 1e9
_MAX_CLOCK_OFFSET_SECONDS = 2
_MAX_BACKUP_AGE_DAYS = 7


@dataclass(frozen=True)
class CheckResult:
    subject: str
    status: HealthLevel
    text: str


@dataclass(frozen=True)
class StoreFindings:
    """The checks of a store, and what other checks need from it."""

    checks: list[CheckResult]
    promoted_path: str | None = None
    local_lines: tuple[str, ...] = ()
    """The names of the lines that are running on this PC."""


def check_pc(camera_count: int) -> Iterator[CheckResult]:
    """Check the cores and the memory for a line of `camera_count` cameras."""
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    yield CheckResult("PC", HealthLevel.OK, f"{system}, Millsight {millsight.__version__}")
    core_count, memory = count_allowed_cores(), get_available_memory()
    text = f"{core_count} may be used"
    if core_count < camera_count:
        yield CheckResult("cores", HealthLevel.WARNING, f"{text}, for {camera_count} cameras")
    else:
        yield CheckResult("cores", HealthLevel.OK, text)
    text = f"{memory / 1e9:,.1f} GB available"
    if memory < camera_count * _MIN_BYTES_PER_CAMERA:
        yield CheckResult("memory", HealthLevel.WARNING, f"{text}; allow 1 GB for each camera")
    else:
        yield CheckResult("memory", HealthLevel.OK, text)


def check_directory(purpose: str, directory: Path) -> CheckResult:
    """Check the permissions and the disk of `directory`, which is for `purpose` and may be new."""
    subject, directory = f"{purpose} directory", directory.resolve()
    try:
        existing = next((path for path in (directory, *directory.parents) if path.exists()), None)
        tempfile.TemporaryFile(dir=existing or directory).close()
    except OSError as error:
        text = f"cannot write to {directory}: {error.strerror}"
        return CheckResult(subject, HealthLevel.FAILED, text)
    (disk,) = measure_disks({purpose: directory})
    return CheckResult(subject, get_disk_level(disk), f"{directory}: {describe_disk(disk)}")


def check_model(
    path: str | Path | None, rules: GradingRules, subject: str = "model"
) -> tuple[CheckResult, Bundle | None]:
    """Check that a line can use the bundle at `path` with `rules`, and return it if so.

    `subject` names the check.
    """
    try:
        bundle = Bundle.open(path)
        get_line_preprocessing(bundle)
        rules.validate_classes([*(entry.name for entry in bundle.manifest.classes), UNKNOWN_LABEL])
    except MillsightError as error:
        return CheckResult(subject, HealthLevel.FAILED, str(error)), None
    if path is None:
        text = "none is given or promoted, so the starter would run and hold every coil"
        return CheckResult(subject, HealthLevel.WARNING, text), bundle
    text = f"{bundle.manifest.method} {bundle.id} in {bundle.directory}"
    return CheckResult(subject, HealthLevel.OK, text), bundle


def check_product_models(config: LineConfig) -> Iterator[CheckResult]:
    """Check the model of each product in `config` that has its own."""
    for product in config.product:
        if product.model:
            rules = product.grading or config.grading
            yield check_model(product.model, rules, f"model of {product.name}")[0]


def check_store(location: str | Path | None) -> StoreFindings:
    """Check the store at `location`, which is neither created nor migrated."""
    try:
        path = resolve_sqlite_path(location)
        if path and not path.exists() and not is_network_path(path):
            result = CheckResult("store", HealthLevel.OK, f"{path} is created at the first start")
            return StoreFindings([result, check_directory("store", path.parent)])
        with Store(location, create=False, migrate=False) as store:
            return _check_open_store(store)
    except MillsightError as error:
        return StoreFindings([CheckResult("store", HealthLevel.FAILED, str(error))])


def _check_open_store(store: Store) -> StoreFindings:
    revision, head_revision = store.read_revision(), get_head_revision()
    if revision is None:
        text = f"{store.name} gets its tables at the first start"
        return StoreFindings([CheckResult("store", HealthLevel.OK, text)])
    if revision > head_revision:
        text = f"{store.name} was written by a newer Millsight: upgrade Millsight"
        return StoreFindings([CheckResult("store", HealthLevel.FAILED, text)])
    if revision < head_revision:
        text = f"{store.name} is migrated at the next start: back it up first"
        return StoreFindings([CheckResult("store", HealthLevel.WARNING, text)])
    checks = list(_check_database(store))
    with store.read() as connection:
        promotion = get_latest_promotion(connection)
        hosts = {host.line: host.host for host in list_line_hosts(connection)}
        lines = [line.name for line in list_line_states(connection) if line.is_inspecting]
        lines += [
            cell.name for cell in list_cells(connection) if cell.state in ("ready", "not_ready")
        ]
    local_lines = tuple(line for line in lines if hosts.get(line) in (None, socket.gethostname()))
    return StoreFindings(checks, promotion.path if promotion else None, local_lines)


def _check_database(store: Store) -> Iterator[CheckResult]:
    start_time = time.perf_counter()
    health.check_writable(store)
    milliseconds = 1000 * (time.perf_counter() - start_time)
    with store.read() as connection:
        size, offset = health.measure_size(connection), health.measure_clock_offset(connection)
    text = f"{store.name}: {size / 1e6:,.0f} MB, a test write took {milliseconds:,.0f} ms"
    yield CheckResult("store", HealthLevel.OK, text)
    if store.is_sqlite:
        yield check_directory("store", Path(store.name).parent)
    elif abs(offset) > _MAX_CLOCK_OFFSET_SECONDS:
        text = f"this PC's differs from the database server's by {offset:+,.0f} s: synchronise them"
        yield CheckResult("clock", HealthLevel.FAILED, f"{text}, or a dead line may look alive")
    else:
        yield CheckResult("clock", HealthLevel.OK, "agrees with the database server's")
    report = build_health_report(store)
    for problem in report.problems:
        yield CheckResult("health", problem.level, problem.text)
    if report.backup_age_seconds is None:
        yield CheckResult("backup", HealthLevel.WARNING, "none yet: run millsight backup")
    else:
        days = report.backup_age_seconds / 86400
        status = HealthLevel.WARNING if days > _MAX_BACKUP_AGE_DAYS else HealthLevel.OK
        yield CheckResult("backup", status, f"the last one is {days:,.1f} days old")
