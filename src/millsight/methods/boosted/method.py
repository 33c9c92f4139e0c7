"""Gradient-boosted trees. LightGBM trains them, and inference runs them without it."""

import time
from typing import Any

import lightgbm
import numpy as np
from pydantic import Field

from millsight.core.arrays import Array
from millsight.core.parallel import WORKER_COUNT
from millsight.tabular.method import (
    TabularFitInput,
    TabularFitResult,
    TabularMethod,
    TabularSettings,
    compute_column_medians,
)
from millsight.tabular.trees import MAX_LEAF_COUNT, FeatureEncoder, TreeSplits, serialize_trees

_MIN_ROWS_PER_VALUE = 12
_MAX_DISTINCT_VALUES = 255
_MIN_ROWS_FOR_THREADS = 20_000
_SPLIT_DTYPES = np.int16, np.int32, np.int32, np.float64, np.bool_, np.uint16


class BoostedSettings(TabularSettings):
    rounds: int = Field(300, ge=1, le=5000)
    """Boosting rounds, each with a tree for each class."""
    rate: float = Field(0.08, gt=0, le=1)
    """The learning rate."""
    leaves: int = Field(MAX_LEAF_COUNT, ge=2, le=MAX_LEAF_COUNT)
    """The maximum number of leaves in a tree."""


def fit_boosted(fit_input: TabularFitInput) -> TabularFitResult:
    """Boost trees on `fit_input` until its deadline, and export them for `TreeEnsemble`."""
    encoder = _fit_feature_encoder(fit_input.inputs, np.random.default_rng(fit_input.seed))
    parameters = _build_parameters(fit_input)
    dataset = lightgbm.Dataset(encoder(fit_input.inputs), fit_input.targets, params=parameters)
    booster = lightgbm.Booster(parameters, dataset)
    max_round_count = fit_input.settings.rounds
    notes = []
    for round_count in range(1, max_round_count + 1):
        booster.update()
        if round_count < max_round_count and time.monotonic() > fit_input.deadline:
            notes.append(
                f"Time ran out after {round_count} of {max_round_count} rounds; raise --minutes."
            )
            break
    splits, leaves = _flatten_trees(booster.dump_model()["tree_info"], fit_input.class_count)

    def predict(inputs: Array) -> Array:
        return np.asarray(booster.predict(encoder(inputs), num_threads=1))

    return TabularFitResult(
        engine="trees",
        export=lambda: serialize_trees(encoder, splits, leaves),
        predict=predict,
        metadata={"trees": booster.num_trees()},
        notes=notes,
    )


def _build_parameters(fit_input: TabularFitInput) -> dict[str, Any]:
    settings: BoostedSettings = fit_input.settings
    row_count = len(fit_input.targets)
    return {
        "objective": "multiclass",
        "num_class": fit_input.class_count,
        "learning_rate": settings.rate,
        "num_leaves": settings.leaves,
        # Random thresholds smooth the boundaries, which suits tables of a few thousand rows.
        "extra_trees": True,
        "min_data_in_leaf": max(2, row_count // 2000),
        "min_data_in_bin": 1 if row_count < 200 else 3,
        # Without a bound, a leaf of rows that are already certain can take an enormous step.
        "max_delta_step": 10,
        "seed": fit_input.seed % 2**31,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": WORKER_COUNT if row_count > _MIN_ROWS_FOR_THREADS else 1,
        "verbose": -1,
    }


def _fit_feature_encoder(inputs: Array, rng: np.random.Generator) -> FeatureEncoder:
    """Encode each low-cardinality input also by its frequency and by a shuffled rank.

    Such an input is often a code or a setting, such as a thickness, whose order means little.
    """
    input_indices = [np.zeros(0, int)]
    values = [np.zeros(0)]
    encoded_values = [np.zeros((0, 2), int)]
    for index, column in enumerate(inputs.T):
        distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if 3 < len(distinct) < min(len(column) / _MIN_ROWS_PER_VALUE, _MAX_DISTINCT_VALUES):
            input_indices.append(np.full(len(distinct), index))
            values.append(distinct)
            encoded_values.append(np.column_stack([counts, rng.permutation(len(distinct)) + 1]))
    return FeatureEncoder(
        fill_values=np.where(np.isnan(inputs).any(axis=0), np.nan, compute_column_medians(inputs)),
        input_indices=np.concatenate(input_indices),
        values=np.concatenate(values),
        encoded_values=np.concatenate(encoded_values),
    )


def _flatten_trees(trees: list[dict[str, Any]], class_count: int) -> tuple[TreeSplits, Array]:
    """Convert LightGBM's dumped `trees` to the arguments of `serialize_trees`."""
    leaves = np.zeros((class_count, len(trees) // class_count, MAX_LEAF_COUNT), np.float32)
    splits = []

    def visit_node(node: dict[str, Any], class_index: int, round_index: int, first: int) -> int:
        """Number the leaves below `node` from `first`, and return the next unused number."""
        if "leaf_value" in node:
            leaves[class_index, round_index, first] = node["leaf_value"]
            return first + 1
        first_right = visit_node(node["left_child"], class_index, round_index, first)
        condition = node["split_feature"], node["threshold"], node["default_left"]
        left_leaves = 2**first_right - 2**first
        splits.append((class_index, round_index, *condition, left_leaves))
        return visit_node(node["right_child"], class_index, round_index, first_right)

    for tree_index, tree in enumerate(trees):
        round_index, class_index = divmod(tree_index, class_count)
        visit_node(tree["tree_structure"], class_index, round_index, 0)
    fields = np.reshape(splits, (-1, len(_SPLIT_DTYPES))).T
    arrays: list[Array] = [
        field.astype(dtype) for field, dtype in zip(fields, _SPLIT_DTYPES, strict=True)
    ]
    return TreeSplits(*arrays), leaves


METHOD = TabularMethod(BoostedSettings, fit_boosted)
