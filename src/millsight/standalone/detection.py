"""Box selection and rescoring as ONNX nodes, equivalent to `runtime.nms` and the refinement."""

from typing import NamedTuple

import numpy as np

from millsight.core.arrays import Array
from millsight.runtime.nms import MIN_VOTER_SCORE_RATIO, NMS_IOU_THRESHOLD
from millsight.runtime.pipelines.classification import CONTEXT_PIXELS, CONTEXT_RATIO
from millsight.runtime.pipelines.refinement import MIN_PROBABILITY
from millsight.runtime.steps.classification import ClassificationStep
from millsight.standalone.builder import Value
from millsight.standalone.preprocessing import resize_regions

_MAX_BOXES_PER_CLASS = 10_000
_MIN_SCORE = 1e-6


class BoxList(NamedTuple):
    boxes: Value
    scores: Value
    classes: Value

    def take(self, indices: Value) -> "BoxList":
        """Return the entries at `indices`."""
        return BoxList(*(values.take(indices) for values in self))


def select_boxes(
    boxes: Value, scores: Value, limits: Value, thresholds: Array, suppress: bool
) -> BoxList:
    """Return those of `boxes` (A, 4) whose `scores` (A, K) reach `thresholds` (K,).

    They are clipped to `limits` (4,), and go through NMS with box voting if `suppress`.
    """
    graph = boxes.graph
    boxes = graph.Min(graph.Relu(boxes), limits)
    is_nonempty = graph.ReduceMin(_compute_sizes(boxes), [1]) >= 1.0
    class_scores = graph.Transpose(scores * is_nonempty.cast(np.float32))
    is_candidate = class_scores >= np.maximum(thresholds, _MIN_SCORE).astype(np.float32)[:, None]
    if suppress:
        candidate_scores = graph.Where(is_candidate, class_scores, 0.0).add_axes(0)
        options = [_MAX_BOXES_PER_CLASS], [NMS_IOU_THRESHOLD], [0.0]
        index_rows = graph.NonMaxSuppression(boxes.add_axes(0), candidate_scores, *options)
        indices = index_rows.take([1, 2], axis=1)
    else:
        indices = graph.Transpose(graph.NonZero(is_candidate))
    classes, anchors = indices.take(0, axis=1), indices.take(1, axis=1)
    selected = BoxList(boxes.take(anchors), graph.GatherND(class_scores, indices), classes)
    if not suppress:
        return selected
    overlaps, voter_scores = _compute_iou(selected.boxes, boxes), class_scores.take(classes)
    min_scores = selected.scores.add_axes(1) * MIN_VOTER_SCORE_RATIO
    is_voting = (overlaps > NMS_IOU_THRESHOLD) & (voter_scores >= min_scores)
    weights = graph.Where(is_voting, overlaps * voter_scores, 0.0)
    return selected._replace(boxes=weights @ boxes / graph.ReduceSum(weights, [1]))


def _compute_sizes(boxes: Value) -> Value:
    return boxes.take([2, 3], axis=-1) - boxes.take([0, 1], axis=-1)


def _compute_iou(first: Value, second: Value) -> Value:
    graph, first = first.graph, first.add_axes(1)

    def compute_area(sizes: Value) -> Value:
        return sizes.take(0, axis=-1) * sizes.take(1, axis=-1)

    starts = graph.Max(first.take([0, 1], axis=-1), second.take([0, 1], axis=-1))
    ends = graph.Min(first.take([2, 3], axis=-1), second.take([2, 3], axis=-1))
    intersection = compute_area(graph.Relu(ends - starts))
    total = compute_area(_compute_sizes(first)) + compute_area(_compute_sizes(second))
    return intersection / (total - intersection)


def rescore_boxes(
    candidates: BoxList, image: Value, step: ClassificationStep, network: bytes, unknown_index: int
) -> BoxList:
    """Return `candidates` after `fuse_scores`, with the classifier `network` of `step` on `image`.

    A candidate that belongs to no class gets `unknown_index`.
    """
    graph = image.graph
    margin = _compute_sizes(candidates.boxes) * CONTEXT_RATIO + float(CONTEXT_PIXELS)
    padded = candidates.boxes + graph.Concat(graph.Neg(margin), margin, axis=1)
    limits = image.get_size(2, 1, 2, 1)
    # The classifier takes no empty batch, so a last crop is added, and its outputs are dropped.
    regions = graph.Concat(
        graph.Round(graph.Min(graph.Relu(padded), limits)), [[0, 0, 1, 1.0]], axis=0
    )
    crops = resize_regions(image, regions, graph.Identity([float(step.size)] * 2))
    probabilities, memberships = (
        graph.Slice(output, [0], [-1]) for output in graph.add_network(network, crops)[:2]
    )
    agreement = graph.GatherElements(probabilities, candidates.classes.add_axes(1), axis=1)
    agreement = graph.Max(agreement.take(0, axis=1), MIN_PROBABILITY)
    scores = candidates.scores ** (1.0 - step.weight) * agreement ** float(step.weight)
    scores = graph.Where(probabilities.take(-1, axis=1) > float(step.drop_above), 0.0, scores)
    is_known = graph.ReduceSum(memberships, [1], keepdims=0) > 0.0
    return BoxList(
        candidates.boxes,
        graph.Where(is_known, scores, candidates.scores),
        graph.Where(is_known, candidates.classes, unknown_index),
    )


def filter_and_sort(boxes: BoxList, thresholds: Array) -> BoxList:
    """Return those of `boxes` that reach their class's one of `thresholds`, highest score first."""
    graph = boxes.scores.graph
    min_scores = graph.Gather(np.maximum(thresholds, _MIN_SCORE).astype(np.float32), boxes.classes)
    selected = boxes.take(graph.NonZero(boxes.scores >= min_scores).take(0))
    _, order = graph.add_multi_output_node("TopK", 2, selected.scores, graph.Shape(selected.scores))
    return selected.take(order)
