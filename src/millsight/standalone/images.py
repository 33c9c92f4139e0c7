"""The graph of an image bundle: one image of any size in, results in its pixels out."""

from typing import NamedTuple

import numpy as np

from millsight.core.records import UNKNOWN_LABEL
from millsight.runtime.anomaly_map import SCORE_SCALE
from millsight.runtime.bundle import Bundle
from millsight.runtime.manifest import DetectionStep
from millsight.runtime.pipelines.refinement import MIN_CANDIDATE_SCORE
from millsight.runtime.steps.anomaly import ANOMALY_THRESHOLD, AnomalyMapStep
from millsight.runtime.steps.classification import ClassificationStep
from millsight.runtime.steps.segmentation import PATCH_SIZE, SegmentationStep
from millsight.standalone.builder import GraphBuilder, Value
from millsight.standalone.detection import filter_and_sort, rescore_boxes, select_boxes
from millsight.standalone.image_checks import check_image
from millsight.standalone.preprocessing import (
    compute_tile_size,
    convert_to_grey,
    create_segmenter_input,
    resize_full_image,
)


class _Decision(NamedTuple):
    has_defect: Value
    defect_score: Value


def build_image_graph(bundle: Bundle) -> GraphBuilder:
    """Return the graph of the image `bundle`."""
    return _ImageGraph(bundle).build()


class _ImageGraph:
    def __init__(self, bundle: Bundle) -> None:
        assert bundle.manifest.preprocessing
        self._graph = GraphBuilder()
        self._manifest, self._parts = bundle.manifest, bundle.parts
        self._preprocessing = bundle.manifest.preprocessing
        classes = bundle.manifest.classes
        self._thresholds = np.array([entry.threshold for entry in classes], np.float32)
        self._is_harmful = np.array([not entry.harmless for entry in classes], np.float32)
        self._anomaly_step = bundle.manifest.get_step(AnomalyMapStep)
        self._ensemble = self._anomaly_step.ensemble if self._anomaly_step else None
        self._primary_class_count = self._ensemble.classes if self._ensemble else len(classes)
        self._is_colour = self._preprocessing.colour or bool(
            self._ensemble and self._ensemble.colour
        )
        description = "One 8-bit image of any size, in " + ("RGB." if self._is_colour else "grey.")
        shape: list[int | str] = ["height", "width", 3 if self._is_colour else 1]
        pixels = self._graph.add_input("image", np.uint8, shape, description)
        self._image = self._graph.Transpose(pixels, perm=[2, 0, 1]).cast(np.float32)

    def build(self) -> GraphBuilder:
        graph, step = self._graph, self._manifest.steps[0]
        image = self._get_image(self._preprocessing.colour)
        if isinstance(step, DetectionStep):
            decision = self._add_detector(step, image)
        elif isinstance(step, SegmentationStep):
            decision = self._add_segmenter(step, image)
        elif isinstance(step, ClassificationStep):
            decision = self._add_classifier(step, image)
        else:
            assert isinstance(step, AnomalyMapStep)
            score = self._add_anomaly_map(step, image, self._preprocessing.scale)
            score *= float(self._is_harmful[0])
            decision = _Decision(score >= float(self._thresholds[0]), score)
        has_defect, defect_score = decision
        if self._anomaly_step and self._ensemble:
            image = self._get_image(self._ensemble.colour)
            score = self._add_anomaly_map(self._anomaly_step, image, self._ensemble.scale)
            unknown_index = [entry.name for entry in self._manifest.classes].index(UNKNOWN_LABEL)
            score *= float(self._is_harmful[unknown_index])
            has_anomaly = score >= ANOMALY_THRESHOLD
            has_defect |= has_anomaly
            defect_score = graph.Max(defect_score, graph.Where(has_anomaly, score, 0.0))
        description = (
            "Whether a class that is not harmless reaches its threshold. False is a pass only if "
            "is_inspected is true."
        )
        graph.add_output("has_defect", has_defect, np.bool_, [], description)
        description = "From 0 to 1: the image's score over the classes that are not harmless."
        graph.add_output("defect_score", defect_score, np.float32, [], description)
        is_inspected = check_image(self._get_image(False), self._manifest)
        description = "False if the image as a whole is too dark, saturated or featureless."
        graph.add_output("is_inspected", is_inspected, np.bool_, [], description)
        return graph

    def _get_image(self, colour: bool) -> Value:
        return self._image if colour == self._is_colour else convert_to_grey(self._image)

    def _add_detector(self, step: DetectionStep, image: Value) -> _Decision:
        graph = self._graph
        size = compute_tile_size(image, self._preprocessing.scale)
        outputs = graph.add_network(self._parts[step.graph], resize_full_image(image, size))
        boxes, scores = outputs[0].take(0), outputs[1].take(0)
        classifier = self._manifest.get_step(ClassificationStep)
        class_count = self._primary_class_count - bool(classifier and classifier.fuzzy)
        thresholds = self._thresholds[:class_count]
        if classifier:
            thresholds = np.full(class_count, MIN_CANDIDATE_SCORE)
        limits = size.take([1, 0, 1, 0])
        detections = select_boxes(boxes, scores, limits, thresholds, step.suppress)
        detections = detections._replace(
            boxes=detections.boxes * (image.get_size(2, 1, 2, 1) / limits)
        )
        defect_scores = scores * self._is_harmful[:class_count]
        if classifier:
            unknown_index = class_count if classifier.fuzzy else 0
            network = self._parts[classifier.graph]
            detections = rescore_boxes(detections, image, classifier, network, unknown_index)
            defect_scores = detections.scores * graph.Gather(self._is_harmful, detections.classes)
        detections = filter_and_sort(detections, self._thresholds)
        description = "x0, y0, x1, y1 in the image's pixels, highest score first."
        graph.add_output("boxes", detections.boxes, np.float32, ["defects", 4], description)
        graph.add_output("scores", detections.scores, np.float32, ["defects"], "Each box's score.")
        description = "Each box's index in the metadata's classes."
        graph.add_output("class_indices", detections.classes, np.int64, ["defects"], description)
        has_defect = graph.Gather(self._is_harmful, detections.classes).compute_any()
        return _Decision(has_defect, defect_scores.compute_max())

    def _add_segmenter(self, step: SegmentationStep, image: Value) -> _Decision:
        graph, scale, class_count = (
            self._graph,
            self._preprocessing.scale,
            self._primary_class_count,
        )
        batch = create_segmenter_input(image, scale, 3 if self._preprocessing.colour else 1)
        logits = graph.add_network(self._parts[step.graph], batch)[0]
        unpadded_size = graph.Ceil(image.get_size(1, 2) * (scale / (2 * PATCH_SIZE)))
        logits = graph.Slice(logits, [0, 0], unpadded_size.cast(np.int64), [2, 3])
        maps = graph.DepthToSpace(logits, blocksize=2, mode="CRD")
        cells = graph.Reshape(maps, [class_count, -1])
        cell_count = graph.Min(graph.Shape(cells, start=1), [step.score_cell_count])
        top_cells, _ = graph.add_multi_output_node("TopK", 2, cells, cell_count)
        scores = graph.Sigmoid(graph.ReduceMean(top_cells, [1], keepdims=0))
        is_present = scores >= self._thresholds[:class_count]
        cell_size = PATCH_SIZE / scale
        padded = graph.Pad(maps, [0] * 6 + [1, 1], mode="edge")
        enlarged = graph.Resize(padded, None, [1.0, 1.0, cell_size, cell_size], mode="linear")
        enlarged = graph.Slice(enlarged, [0, 0], graph.Shape(image, start=1), [2, 3]).take(0)
        masks = (enlarged >= float(step.mask_logit)) & is_present.add_axes(1, 2)
        description = "Each class's score in the image, to compare with its threshold."
        graph.add_output("class_scores", scores, np.float32, [class_count], description)
        description = "Each class's defective pixels. Empty for a class below its threshold."
        graph.add_output("masks", masks, np.bool_, [class_count, "height", "width"], description)
        is_harmful = self._is_harmful[:class_count]
        has_defect = (is_present.cast(np.float32) * is_harmful).compute_any()
        return _Decision(has_defect, (scores * is_harmful).compute_max())

    def _add_classifier(self, step: ClassificationStep, image: Value) -> _Decision:
        graph, class_count = self._graph, self._primary_class_count
        batch = resize_full_image(image, graph.Identity([float(step.size)] * 2))
        outputs = graph.add_network(self._parts[step.graph], batch)
        probabilities = outputs[0].take(0).take(list(range(class_count)))
        top_index = graph.ArgMax(probabilities, keepdims=0)
        is_confident = (probabilities >= self._thresholds).take(top_index)
        is_classified = is_confident & outputs[1].compute_any()
        description = "Of each class. What is missing from a sum of 1 is clean metal."
        graph.add_output("probabilities", probabilities, np.float32, [class_count], description)
        description = "The likeliest class if it reaches its threshold, and otherwise -1."
        class_index = graph.Where(is_classified, top_index, -1)
        graph.add_output("class_index", class_index, np.int64, [], description)
        has_defect = is_classified & (graph.Gather(self._is_harmful, top_index) > 0.0)
        return _Decision(has_defect, graph.ReduceSum(probabilities * self._is_harmful, keepdims=0))

    def _add_anomaly_map(self, step: AnomalyMapStep, image: Value, scale: float) -> Value:
        """Add the output `heat_map`, and return its maximum."""
        graph = self._graph
        batch = resize_full_image(image, compute_tile_size(image, scale))
        values = graph.add_network(self._parts[step.graph], batch)[0].take(0)
        excess = (values - float(step.level)) / float(step.tail)
        if step.area:
            area_ratio = graph.ReduceProd(image.get_size(1, 2), keepdims=0) / float(step.area)
            excess -= graph.Log(graph.Max(area_ratio, 1.0))
        heat_map = (excess / (graph.Abs(excess) + SCORE_SCALE) + 1.0) * ANOMALY_THRESHOLD
        description = "Anomaly scores from 0 to 1, on a grid that spans the image."
        graph.add_output("heat_map", heat_map, np.float32, ["rows", "columns"], description)
        return heat_map.compute_max()
