"""The graph of a table bundle: encoded rows in, probabilities out."""

from collections import defaultdict
from typing import Any

import numpy as np
from onnx import numpy_helper

from millsight.core.arrays import Array
from millsight.runtime.bundle import Bundle
from millsight.runtime.steps.table import TableStep
from millsight.standalone.builder import ML_DOMAIN, GraphBuilder, Value
from millsight.tabular.trees import FeatureEncoder, TreeSplits, deserialize_trees


def list_input_names(step: TableStep) -> list[str]:
    """Return a name for each input of `step`: "column", or "column=category"."""
    names: list[str] = []
    for column in step.columns:
        if column.categories is None:
            names.append(column.name)
        else:
            names += [f"{column.name}={category}" for category in column.categories]
    return names


def build_table_graph(bundle: Bundle, step: TableStep) -> GraphBuilder:
    """Return the graph of the table `bundle`, whose step is `step`."""
    graph, classes = GraphBuilder(), bundle.manifest.classes
    description = (
        "A column for each of the metadata's input_columns: a number, or NaN for an empty cell; "
        "for 'column=category', 1 or 0."
    )
    rows = graph.add_input("rows", np.float64, ["count", len(list_input_names(step))], description)
    if step.engine == "trees":
        encoder, splits, leaves = deserialize_trees(bundle.parts[step.graph])
        attributes = _build_tree_attributes(splits, leaves)
        features = _encode_features(rows, encoder)
        logits = graph.TreeEnsembleRegressor(features, domain=ML_DOMAIN, **attributes)
    else:
        weights = graph.add_network(bundle.parts[step.graph], rows.cast(np.float32))[0]
        logits = graph.Log(graph.Max(weights, 1e-30))
    probabilities = graph.Softmax(logits * float(step.sharpness))
    is_harmful = np.array([not entry.harmless for entry in classes], np.float32)
    class_index = graph.ArgMax(probabilities, axis=1, keepdims=0)
    shape: list[int | str] = ["count", len(classes)]
    graph.add_output("probabilities", probabilities, np.float32, shape, "Of each class.")
    graph.add_output("class_index", class_index, np.int64, ["count"], "The likeliest class.")
    has_defect = graph.Gather(is_harmful, class_index)
    description = "Whether the likeliest class is not harmless."
    graph.add_output("has_defect", has_defect, np.bool_, ["count"], description)
    description = "The summed probability of the classes that are not harmless."
    graph.add_output("defect_score", probabilities @ is_harmful, np.float32, ["count"], description)
    return graph


def _encode_features(rows: Value, encoder: FeatureEncoder) -> Value:
    graph = rows.graph
    filled = graph.Where(graph.IsNaN(rows), encoder.fill_values.astype(float), rows)
    encodings = []
    for input_index in np.unique(encoder.input_indices).tolist():
        is_selected = encoder.input_indices == input_index
        column = filled.take([input_index], axis=1)
        is_equal = graph.Equal(column, encoder.values[is_selected].astype(float))
        encoded_values = encoder.encoded_values[is_selected].astype(float)
        encodings.append(is_equal.cast(np.float64) @ encoded_values)
    return graph.Concat(filled, *encodings, axis=1)


def _build_tree_attributes(splits: TreeSplits, leaves: Array) -> dict[str, Any]:
    """Return the attributes of a TreeEnsembleRegressor with a target for each class."""
    class_count, round_count, _ = leaves.shape
    splits_by_tree = defaultdict(list)
    for class_index, round_index, *split in zip(*(array.tolist() for array in splits), strict=True):
        splits_by_tree[class_index * round_count + round_index].append(split)
    nodes: list[tuple[Any, ...]] = []
    targets: list[tuple[Any, ...]] = []

    def add_subtree(tree_id: int, node_id: int, first_leaf: int, end_leaf: int) -> None:
        """Nodes are numbered in preorder, and a subtree with N leaves has 2 * N - 1 nodes."""
        if end_leaf - first_leaf == 1:
            class_index, round_index = divmod(tree_id, round_count)
            nodes.append((tree_id, node_id, "LEAF", 0, 0, 0, 0, 0.0))
            targets.append(
                (tree_id, node_id, class_index, leaves[class_index, round_index, first_leaf])
            )
            return
        # The root's left side is the longest run of leaves that begins with the subtree's first.
        middle_leaf, feature_index, threshold, empty_goes_left = max(
            (mask.bit_length(), *split)
            for *split, mask in splits_by_tree[tree_id]
            if mask & -mask == 1 << first_leaf and mask.bit_length() < end_leaf
        )
        left_id, right_id = node_id + 1, node_id + 2 * (middle_leaf - first_leaf)
        links = left_id, right_id, int(empty_goes_left)
        nodes.append((tree_id, node_id, "BRANCH_LEQ", feature_index, *links, threshold))
        add_subtree(tree_id, left_id, first_leaf, middle_leaf)
        add_subtree(tree_id, right_id, middle_leaf, end_leaf)

    for tree_id in range(class_count * round_count):
        add_subtree(tree_id, 0, 0, len(splits_by_tree[tree_id]) + 1)
    *node_columns, thresholds = zip(*nodes, strict=True)
    *target_columns, weights = zip(*targets, strict=True)
    node_keys = (
        "treeids nodeids modes featureids truenodeids falsenodeids missing_value_tracks_true"
    )
    keys = [
        *(f"nodes_{key}" for key in node_keys.split()),
        "target_treeids",
        "target_nodeids",
        "target_ids",
    ]
    return dict(zip(keys, node_columns + target_columns, strict=True)) | {
        "n_targets": class_count,
        "nodes_values_as_tensor": numpy_helper.from_array(np.array(thresholds, float)),
        "target_weights_as_tensor": numpy_helper.from_array(np.array(weights, float)),
    }
