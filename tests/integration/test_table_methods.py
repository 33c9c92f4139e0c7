"""The contract of every method for tables, and each one's export."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import read_result_records
from support.tables import (
    TABLE_METHODS,
    get_table_model,
    get_training_table,
    make_quick_settings,
    make_rows,
    write_csv,
)

import millsight
from millsight.methods.registry import load_method
from millsight.tabular.method import TabularFitInput
from millsight.tabular.scoring import RowScorer, apply_temperature


@pytest.fixture
def models(tmp_path_factory):
    return [get_table_model(tmp_path_factory, method) for method in TABLE_METHODS]


@pytest.mark.parametrize("method", TABLE_METHODS)
def test_train_any_method_learns_and_ranks_noise_last(method, tmp_path_factory):
    model = get_table_model(tmp_path_factory, method)
    metadata = model.bundle.manifest.training
    assert model.columns == ["Size mm", "noise", "finish"]
    assert metadata["validation"]["accuracy"] > 0.9
    assert list(metadata["importance"])[-1] == "noise"


@pytest.mark.parametrize("method", TABLE_METHODS)
def test_evaluate_any_method_generalises_to_new_rows(method, tmp_path_factory):
    metrics = millsight.evaluate(make_rows(200, seed=1), get_table_model(tmp_path_factory, method))
    assert (metrics["rows"], metrics["warnings"]) == (200, [])
    assert metrics["accuracy"] > 0.9 and metrics["false_alarm_share"] < 0.1


def test_table_verbs_run_without_the_train_extra(models, tmp_path, tmp_path_factory):
    program = """
import sys
sys.modules.update(dict.fromkeys("torch sklearn lightgbm scipy onnx onnxruntime".split()))
import millsight
table, output_directory, *models = sys.argv[1:]
millsight.check(table)
for model in map(millsight.load, models):
    millsight.inspect(table, output_directory, model=model)
    millsight.evaluate(table, model)
"""
    directories = [model.bundle.directory for model in models]
    table_path = get_training_table(tmp_path_factory)
    subprocess.run([sys.executable, "-c", program, table_path, tmp_path, *directories], check=True)
    assert len(read_result_records(tmp_path)) == 300


def test_compare_table_models_ranks_by_accuracy(models, tmp_path):
    table_path = write_csv(tmp_path / "t.csv", make_rows(100, seed=3))
    comparison = millsight.compare(table_path, models, out=tmp_path / "out")
    assert (comparison["headline"], list(comparison["models"])) == ("accuracy", TABLE_METHODS)
    assert "pca-svm" in (tmp_path / "out" / "comparison.html").read_text("utf-8")


def fit_method(method, seed, class_count, present_classes, **overrides):
    """Fit `method` on 200 simulated rows. Return the input, the result and 200 further rows."""
    rng = np.random.default_rng(seed)
    inputs = np.column_stack([rng.normal(size=(400, 3)), rng.integers(6, size=(400, 2))])
    codes = ((inputs[:, 0] > 0) + inputs[:, 3]).astype(int)
    targets = np.array(present_classes)[codes % len(present_classes)]
    inputs[rng.random(400) < 0.2, 1] = np.nan
    inputs[200:][rng.random((200, 5)) < 0.1] = np.nan
    with tempfile.TemporaryDirectory() as directory:
        fit_input = TabularFitInput(
            settings=load_method(method).settings_class(**make_quick_settings(method, **overrides)),
            inputs=inputs[:200],
            targets=targets[:200],
            groups=np.arange(200),
            class_count=class_count,
            seed=0,
            deadline=time.monotonic() + 999,
            checkpoint_directory=Path(directory),
        )
        return fit_input, load_method(method).fit(fit_input), inputs[200:]


def assert_export_matches_reference(result, inputs):
    expected = apply_temperature(result.predict(inputs), 1)
    assert RowScorer(result.engine, result.export())(inputs) == pytest.approx(expected, abs=1e-3)


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.integers(2, 5), st.integers(2, 16))
def test_boosted_export_matches_lightgbm(seed, class_count, leaf_count):
    _, result, inputs = fit_method(
        "boosted", seed, class_count, range(class_count), leaves=leaf_count
    )
    assert_export_matches_reference(result, inputs)


@pytest.mark.parametrize(
    ("kernel", "present_classes"),
    [
        ("linear", (0, 3)),
        ("rbf", (0, 3)),
        ("rbf", (0, 1, 3)),
        ("poly", (0, 1, 3)),
        ("sigmoid", (0, 1, 3)),
    ],
)
def test_pca_svm_export_with_absent_class_matches_libsvm(kernel, present_classes):
    _, result, inputs = fit_method("pca-svm", 0, 4, present_classes, kernel=kernel)
    assert_export_matches_reference(result, inputs)
    assert set(result.predict(inputs).argmax(axis=1)) <= set(present_classes)


@pytest.mark.parametrize("present_classes", [(0, 3), (0, 1, 3)])
def test_pca_svm_coupling_favours_the_true_class(present_classes):
    fit_input, result, _ = fit_method("pca-svm", 0, 4, present_classes, kernel="rbf")
    predicted = result.predict(fit_input.inputs).argmax(axis=1)
    assert (predicted == fit_input.targets).mean() > 0.55


def test_conv1d_fusion_widens_the_network_and_trains_longer():
    _, plain, _ = fit_method("conv1d", 0, 2, (0, 1), epochs=2)
    _, fused, inputs = fit_method("conv1d", 0, 2, (0, 1), epochs=2, fusion=True)
    assert_export_matches_reference(fused, inputs)
    assert (plain.metadata["epochs"], fused.metadata["epochs"]) == (2, 3)
    assert len(fused.export()) > 2.5 * len(plain.export())
