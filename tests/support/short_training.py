"""Makes trainings of a few steps quick, in the test process and in its child processes.

`train` would refuse such a model for having learnt nothing, so that check is off.
"""

import os
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import pytest

# A child process is patched when it imports the export, so that other commands load no PyTorch.
SITE_CUSTOMIZATION = """\
import sys, types
stub = types.ModuleType("millsight.evaluation.learning_check")
stub.explain_failure_to_learn = lambda figures, facts: None
sys.modules[stub.__name__] = stub

class TrainingImportHook:
    def find_spec(self, name, path, target=None):
        if name == "millsight.training.export.onnx_export":
            sys.meta_path.remove(self)
            sys.path.append({tests_directory!r})
            from support.short_training import patch_training
            patch_training({trace_directory!r})

sys.meta_path.insert(0, TrainingImportHook())
"""


def patch_training(trace_directory):
    """Share traces, and validate twice. Return a stack that undoes both."""
    from support.trace_cache import cache_traces  # PyTorch reads OMP_NUM_THREADS on import.

    stack = ExitStack()
    stack.enter_context(cache_traces(Path(trace_directory)))
    stack.enter_context(patch("millsight.training.hooks._VALIDATION_PROGRESS", (0.75, 1.0)))
    return stack


@pytest.fixture(scope="session", autouse=True)
def shorten_training(tmp_path_factory):
    base, site_directory = tmp_path_factory.getbasetemp(), tmp_path_factory.mktemp("site")
    trace_directory = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    (site_directory / "sitecustomize.py").write_text(
        SITE_CUSTOMIZATION.format(
            tests_directory=str(Path(__file__).parents[1]), trace_directory=str(trace_directory)
        )
    )
    with pytest.MonkeyPatch.context() as monkeypatch, patch_training(trace_directory):
        monkeypatch.setenv("PYTHONPATH", str(site_directory), prepend=os.pathsep)
        monkeypatch.setattr("millsight.api.save_bundle.explain_failure_to_learn", lambda *_: None)
        yield
