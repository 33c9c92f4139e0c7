import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support.common import make_sample

from millsight.core.boxes import Detections, as_boxes
from millsight.evaluation.average_precision import compute_average_precision
from millsight.evaluation.matching import IOU_THRESHOLDS, match_detections

CLASSES = ["a", "b", "c"]


def make_random_case(seed):
    rng = np.random.default_rng(seed)
    samples, predictions = [], []
    for item_id in range(12):
        count = rng.integers(item_id == 0, 5)
        corners = rng.integers(0, 60, (count, 2))
        boxes = np.hstack([corners, corners + rng.integers(25, 60, (count, 2))])
        classes = rng.integers(0, 3, count)
        samples.append(make_sample(boxes, [CLASSES[index] for index in classes], str(item_id)))
        indices = rng.integers(0, max(count, 1), 3 * count)
        predicted_classes = np.where(rng.random(len(indices)) < 0.8, classes[indices], 0)
        jittered = as_boxes(boxes[indices] + rng.integers(-9, 10, (len(indices), 4)))
        predictions.append(
            Detections(jittered, rng.random(len(indices)).round(2), predicted_classes)
        )
    return samples, predictions


def compute_coco_precision(samples, predictions):
    def build_coco(rows):
        dataset = COCO()
        dataset.dataset = {
            "images": [{"id": item_id} for item_id in range(len(samples))],
            "categories": [{"id": index} for index in range(len(CLASSES))],
            "annotations": [
                {"id": item_id, "image_id": image, "category_id": label, "score": score}
                | {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": 1, "iscrowd": 0}
                for item_id, (image, (x0, y0, x1, y1), label, score) in enumerate(rows, 1)
            ],
        }
        dataset.createIndex()
        return dataset

    target_rows = [
        (image, box, CLASSES.index(label), 1)
        for image, entry in enumerate(samples)
        for box, label in zip(entry.boxes, entry.labels, strict=True)
    ]
    predicted_rows = [
        (image, *row)
        for image, entry in enumerate(predictions)
        for row in zip(entry.boxes, entry.classes.tolist(), entry.scores, strict=True)
    ]
    evaluation = COCOeval(build_coco(target_rows), build_coco(predicted_rows), "bbox")
    evaluation.params.iouThrs = IOU_THRESHOLDS
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"][:, :, :, 0, -1].mean(axis=1).T
    return np.where(precision < 0, np.nan, precision)


@settings(max_examples=12)
@given(st.integers(0, 10_000))
def test_compute_average_precision_random_case_equals_pycocotools(seed):
    samples, predictions = make_random_case(seed)
    actual = compute_average_precision(match_detections(samples, predictions, CLASSES))[0]
    assert np.allclose(actual, compute_coco_precision(samples, predictions), equal_nan=True)


@settings(max_examples=12)
@given(st.integers(0, 10_000))
def test_compute_average_precision_weight_equals_repeated_image(seed):
    samples, predictions = make_random_case(seed)
    rng = np.random.default_rng(seed)
    predictions = [Detections(f.boxes, rng.random(len(f)), f.classes) for f in predictions]
    weights = rng.multinomial(12, np.full(12, 1 / 12))
    indices = np.repeat(np.arange(12), weights)
    repeated = match_detections(
        [samples[i] for i in indices], [predictions[i] for i in indices], CLASSES
    )
    weighted = compute_average_precision(
        match_detections(samples, predictions, CLASSES), weights[None]
    )
    assert np.allclose(weighted, compute_average_precision(repeated), equal_nan=True)
