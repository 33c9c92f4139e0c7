"""Surface inspection for steel strip and metal parts."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from millsight.api.accept import accept as accept
    from millsight.api.alarms import acknowledge_alarm as acknowledge_alarm
    from millsight.api.alarms import list_alarms as list_alarms
    from millsight.api.backup import backup as backup
    from millsight.api.calibrate import calibrate as calibrate
    from millsight.api.certificate import certificate as certificate
    from millsight.api.check import check as check
    from millsight.api.combine import combine as combine
    from millsight.api.commission import Commissioning as Commissioning
    from millsight.api.commission import commission as commission
    from millsight.api.compare import compare as compare
    from millsight.api.cut_plan import cut_plan as cut_plan
    from millsight.api.demo import demo as demo
    from millsight.api.doctor import doctor as doctor
    from millsight.api.evaluate import evaluate as evaluate
    from millsight.api.export import export as export
    from millsight.api.init import init as init
    from millsight.api.inspect import inspect as inspect
    from millsight.api.line import line as line
    from millsight.api.load import load as load
    from millsight.api.parts import parts as parts
    from millsight.api.prune import prune as prune
    from millsight.api.regrade import regrade as regrade
    from millsight.api.restore import restore as restore
    from millsight.api.select import select as select
    from millsight.api.shift_report import shift_report as shift_report
    from millsight.api.train import train as train
    from millsight.commissioning.readiness import Readiness as Readiness
    from millsight.commissioning.selection import SelectedFrame as SelectedFrame
    from millsight.core.coil_pieces import PiecePlan as PiecePlan
    from millsight.core.coils import Coil as Coil
    from millsight.core.errors import ConfigError as ConfigError
    from millsight.core.errors import MillsightError as MillsightError
    from millsight.core.errors import MissingDependencyError as MissingDependencyError
    from millsight.core.errors import SourceError as SourceError
    from millsight.core.part_records import CellStatus as CellStatus
    from millsight.core.part_records import PartResult as PartResult
    from millsight.core.part_records import ViewResult as ViewResult
    from millsight.core.progress import Progress as Progress
    from millsight.core.records import Defect as Defect
    from millsight.core.records import Inspection as Inspection
    from millsight.core.records import Region as Region
    from millsight.core.shift_report import ShiftReport as ShiftReport
    from millsight.part_inspection.cell import PartCell as PartCell
    from millsight.report.certificate.document import Certificate as Certificate
    from millsight.report.results import Summary as Summary
    from millsight.report.results import read_results as read_results
    from millsight.runtime.model import ImageModel as ImageModel
    from millsight.runtime.model import Model as Model
    from millsight.tabular.model import TableModel as TableModel
    from millsight.web.server import serve as serve

__version__ = "0.1.0"

# The functions print nothing unless the program configures logging.
logging.getLogger(__name__).addHandler(logging.NullHandler())

# Imported on first use, so that each command starts with only what it needs.
_MODULE_BY_NAME = {
    "check": "api.check",
    "combine": "api.combine",
    "compare": "api.compare",
    "demo": "api.demo",
    "evaluate": "api.evaluate",
    "inspect": "api.inspect",
    "line": "api.line",
    "load": "api.load",
    "read_results": "report.results",
    "regrade": "api.regrade",
    "serve": "web.server",
    "train": "api.train",
    "commission": "api.commission",
    "select": "api.select",
    "calibrate": "api.calibrate",
    "accept": "api.accept",
    "export": "api.export",
    "parts": "api.parts",
    "certificate": "api.certificate",
    "cut_plan": "api.cut_plan",
    "shift_report": "api.shift_report",
    "init": "api.init",
    "doctor": "api.doctor",
    "backup": "api.backup",
    "restore": "api.restore",
    "prune": "api.prune",
    "list_alarms": "api.alarms",
    "acknowledge_alarm": "api.alarms",
    "PartCell": "part_inspection.cell",
    "PartResult": "core.part_records",
    "ViewResult": "core.part_records",
    "CellStatus": "core.part_records",
    "Certificate": "report.certificate.document",
    "PiecePlan": "core.coil_pieces",
    "ShiftReport": "core.shift_report",
    "Commissioning": "api.commission",
    "Readiness": "commissioning.readiness",
    "SelectedFrame": "commissioning.selection",
    "Coil": "core.coils",
    "Defect": "core.records",
    "ImageModel": "runtime.model",
    "Inspection": "core.records",
    "Model": "runtime.model",
    "Progress": "core.progress",
    "Region": "core.records",
    "Summary": "report.results",
    "TableModel": "tabular.model",
    "MillsightError": "core.errors",
    "ConfigError": "core.errors",
    "MissingDependencyError": "core.errors",
    "SourceError": "core.errors",
}
__all__ = list(_MODULE_BY_NAME)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'millsight' has no attribute {name!r}")
        return getattr(import_module(f"millsight.{_MODULE_BY_NAME[name]}"), name)
