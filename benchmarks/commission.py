"""Commissioning on Severstal, with its true labels in place of the person, on one thread.

The loop sees the training frames without labels. Each frame that it offers gets its true masks,
and counts towards --frames, the held-out ones too. The budget is in CPU time. The embedding model
must not have been trained on Severstal.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import shutil
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from common import Scoreboard, create_argument_parser

import millsight
from millsight.api.commission import Commissioning
from millsight.commissioning.labelling import FrameObject
from millsight.datasets.loader import load_dataset
from millsight.datasets.types import Sample
from millsight.imaging.masks import mask_to_polygons
from millsight.runtime.bundle import Bundle

MIN_RECALL = 0.7
# Each round continues from the last, and only the final one has all the labels.
BUDGET_FRACTIONS = (0.06, 0.1, 0.12, 0.14, 0.58)
# The budget is a deadline for each step's start, so a little is kept back.
BUDGET_MARGIN = 0.99


def iterate_true_objects(sample: Sample, with_masks: bool) -> Iterator[FrameObject]:
    masks = sample.read_class_masks()
    for label, box in zip(sample.labels, sample.boxes.astype(int).tolist(), strict=True):
        mask = np.ascontiguousarray(masks[label][box[1] : box[3], box[0] : box[2]])
        yield FrameObject(label, box, mask_to_polygons(mask, box) if with_masks else None)


def label_round(loop: Commissioning, options: Namespace, samples: dict[str, Sample]) -> None:
    frames = loop.start_round(options.frames // options.rounds, options.strategy)
    marked_count = 0
    for frame in frames:
        sample = samples[frame.name]
        for label in sorted(set(sample.labels) - {entry.name for entry in loop.state.classes}):
            loop.add_class(label)
        mask = sample.read_defect_mask()
        boxes = [list(map(round, region.box)) for region in frame.regions]
        marked_count += any(mask[y0:y1, x0:x1].any() for x0, y0, x1, y1 in boxes)
        loop.label_frame(frame.id, iterate_true_objects(sample, not options.boxes))
    defective_count = sum(bool(samples[frame.name].labels) for frame in frames)
    print(
        f"round {loop.state.round_count}: {len(frames)} frames, {defective_count} defective, "
        f"{marked_count} of them with a candidate on a defect; "
        f"{sum(len(frame.regions) for frame in frames)} candidates",
        flush=True,
    )


def run_loop(options: Namespace, board: Scoreboard, frames: Path, out: Path) -> None:
    samples = {sample.path.name: sample for sample in load_dataset(frames.parent).samples}
    start_time = time.process_time()
    training_seconds = 0.0
    with millsight.commission(
        frames, out, seed=options.seed, embedding_model=options.embedding_model
    ) as loop:
        fractions = BUDGET_FRACTIONS[-options.rounds :]
        for round_index, fraction in enumerate(fractions):
            label_round(loop, options, samples)
            minutes_left = BUDGET_MARGIN * options.minutes - training_seconds / 60
            minutes = max(minutes_left, 0.01) * fraction / sum(fractions[round_index:])
            round_start_time = time.process_time()
            readiness = loop.train(minutes, clock=time.process_time)
            training_seconds += time.process_time() - round_start_time
            print(readiness, flush=True)
        board.show("labelled frames", len(loop.state.frames), max_value=options.frames)
    board.show("CPU minutes of training", training_seconds / 60, max_value=options.minutes)
    other_seconds = time.process_time() - start_time - training_seconds
    board.show("CPU minutes of reading, selecting and labelling", other_seconds / 60)


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("strategy", choices=["auto", "active", "random"])
    parser.add_argument("--embedding-model", type=Path, help="by default, the starter")
    parser.add_argument("--frames", type=int, default=300, help="how many are labelled")
    parser.add_argument("--minutes", type=float, default=20, help="of CPU, for all trainings")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 6))
    parser.add_argument("--boxes", action="store_true", help="label with boxes, and no masks")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    sources = Bundle.open(options.embedding_model).manifest.training.get("data", [])
    if any("severstal" in source.lower() for source in sources):
        parser.error("the embedding model was trained on Severstal; give --embedding-model")
    cv2.setNumThreads(1)
    # Importing PyTorch is not training.
    import millsight.api.commission_training

    board, data = Scoreboard(), options.data / "severstal"
    out = options.work / f"commission-{options.strategy}-{options.seed}"
    shutil.rmtree(out, ignore_errors=True)
    run_loop(options, board, data / "train" / "images", out)
    metrics = millsight.evaluate(data / "test", out / "model")
    for key, min_value in (("recall_at_5", MIN_RECALL), ("recall_at_2", None), ("auroc", None)):
        board.show(f"{key}, interval {metrics[f'{key}_interval']}", metrics[key], min_value)
    board.show("clean frames not ok, at the model's threshold", metrics["false_alarm_share"])
    board.show("defective frames called ok, at the model's threshold", metrics["missed_share"])
    print("clean:", metrics["clean_pictures"], "defective:", metrics["defective_pictures"])
    board.exit()


if __name__ == "__main__":
    main()
