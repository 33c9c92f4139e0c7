"""`hog-lbp-fusion` and its filter. A model already in the work directory is kept."""

import time
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import safetensors.torch
import torch
from common import Scoreboard, create_argument_parser
from methods import load_or_train, write_neu_class_directories
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import millsight
from millsight.datasets.loader import load_dataset
from millsight.datasets.types import Sample
from millsight.evaluation.classification import CLEAN_LABEL, get_dominant_label
from millsight.evaluation.region_metrics import compute_region_metrics
from millsight.imaging.denoising import apply_adaptive_median
from millsight.imaging.io import read_image
from millsight.methods.hog_lbp_fusion import descriptors
from millsight.methods.hog_lbp_fusion.network import BRANCHES, HogLbpFusion
from millsight.methods.hog_lbp_fusion.settings import HogLbpFusionSettings
from millsight.runtime.bundle import WEIGHTS_PART
from millsight.runtime.model import ImageModel
from millsight.runtime.pipelines.classification import resize_to_square

METHOD = "hog-lbp-fusion"
NOISE_FRACTION = 0.2


def add_salt_and_pepper_noise(images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """With a share of the pixels made black or white."""
    rng = np.random.default_rng(0)
    uniform_maps = (rng.random(pixels.shape) for pixels in images)
    return [
        np.where(uniform < NOISE_FRACTION, np.uint8(255) * (uniform < NOISE_FRACTION / 2), pixels)
        for pixels, uniform in zip(images, uniform_maps, strict=True)
    ]


def run_filter(args: Namespace, board: Scoreboard) -> None:
    for name in ("neu-det", "cr7-det", "magnetic-tile"):
        files = sorted((args.data / name / "test").rglob("*.jpg"))[::2]
        clean = [read_image(file) for file in files]
        noisy = add_salt_and_pepper_noise(clean)
        start_time = time.perf_counter()
        filtered = list(map(apply_adaptive_median, noisy))
        throughput = sum(pixels.size for pixels in noisy) / (time.perf_counter() - start_time) / 1e6
        board.show(f"{name}: megapixels a second on one thread", throughput, min_value=30)
        median_psnrs = [
            np.mean(
                [cv2.PSNR(cv2.medianBlur(n, side), c) for n, c in zip(noisy, clean, strict=True)]
            )
            for side in (3, 5)
        ]
        board.show(f"{name}: PSNR of a plain 3 x 3 median", median_psnrs[0])
        board.show(f"{name}: PSNR of a plain 5 x 5 median", median_psnrs[1])
        board.show(
            f"{name}: PSNR", np.mean(list(map(cv2.PSNR, filtered, clean))), max(median_psnrs)
        )
        changed = np.mean([(apply_adaptive_median(pixels) != pixels).mean() for pixels in clean])
        board.show(f"{name}: share of pixels changed without noise", changed)


def remove_filter(model: millsight.Model) -> millsight.Model:
    manifest = model.bundle.manifest
    unfiltered = manifest.preprocessing.model_copy(update={"filters": ()})
    manifest = manifest.model_copy(update={"preprocessing": unfiltered})
    return ImageModel(replace(model.bundle, manifest=manifest))


def build_batches(model: millsight.Model, images: Sequence[np.ndarray]) -> Sequence[torch.Tensor]:
    size = model.bundle.manifest.steps[0].size
    return torch.from_numpy(np.stack([resize_to_square(pixels, size) for pixels in images])).split(
        32
    )


@torch.inference_mode()
def show_branches(
    board: Scoreboard, data: Path, model: millsight.Model, *min_accuracy: float
) -> None:
    """The fusion runs as a user's bundle does. Its parts run in PyTorch, without the gate."""
    manifest = model.bundle.manifest
    train, test = (load_dataset(data / split).samples for split in ("train", "test"))
    names = np.array([*(entry.name for entry in model.classes), CLEAN_LABEL])
    settings, background = HogLbpFusionSettings(**manifest.settings), manifest.steps[0].background
    network = HogLbpFusion(settings, len(model.classes), background, 1, False).eval()
    network.load_state_dict(safetensors.torch.load(model.bundle.parts[WEIGHTS_PART]))

    def compute_descriptors(images: Sequence[np.ndarray]) -> torch.Tensor:
        planes = map(descriptors.convert_to_grey, build_batches(model, images))
        return torch.cat([descriptors.compute_descriptors(batch, cell_size=8) for batch in planes])

    linear = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    linear.fit(
        compute_descriptors([read_image(s.path) for s in train]),
        list(map(get_dominant_label, train)),
    )
    print(f"{manifest.training['epochs']} epochs; validation: {manifest.training['branches']}")
    targets, clean = (
        np.array(list(map(get_dominant_label, test))),
        [read_image(s.path) for s in test],
    )
    target = min_accuracy[0] if min_accuracy else None
    for kind, images in (("clean", clean), ("noisy", add_salt_and_pepper_noise(clean))):
        filtered = list(map(apply_adaptive_median, images))
        for title, inputs in (("", filtered), (", unfiltered", images)):
            posteriors = torch.cat(
                [network.predict_branches(batch) for batch in build_batches(model, inputs)]
            )
            posteriors_by_branch = dict(zip(BRANCHES, posteriors.unbind(2), strict=True))
            for name, probabilities in (
                posteriors_by_branch | {"fused": posteriors @ network.shares}
            ).items():
                board.show(
                    f"{kind}{title}: {name}", (names[probabilities.argmax(1)] == targets).mean()
                )
        baseline_accuracy = linear.score(compute_descriptors(filtered), targets)
        board.show(
            f"{kind}: logistic regression on the image's HOG and LBP alone", baseline_accuracy
        )
        for title, bundle in ((" without the filter", remove_filter(model)), ("", model)):
            records = list(bundle.inspect_many(images))
            predicted = [
                CLEAN_LABEL if record.verdict == "ok" else record.label for record in records
            ]
            accuracy = (predicted == targets).mean()
            reviewed = sum(record.verdict == "review" for record in records)
            name = f"{kind}: the bundle{title}, {reviewed} to review"
            board.show(name, accuracy, None if title else target)
        target = target and accuracy - 0.01


def run_neu(args: Namespace, board: Scoreboard) -> None:
    data = write_neu_class_directories(args)
    show_branches(board, data, load_or_train(args, "fusion", data / "train", 3, METHOD), 0.985)


def run_neu_features(args: Namespace, board: Scoreboard) -> None:
    data = write_neu_class_directories(args)
    model = load_or_train(
        args, "fusion-features", data / "train", 3, METHOD, "descriptors=features"
    )
    show_branches(board, data, model)


def threshold_image(sample: Sample, depth: float | None) -> np.ndarray:
    """Otsu's dark side or, given a depth, what is that much darker than its surroundings."""
    pixels = read_image(sample.path)
    smooth = cv2.GaussianBlur(pixels, (0, 0), 1)
    if depth is None:
        return cv2.threshold(smooth, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)[1] > 0
    return smooth < (1 - depth) * cv2.medianBlur(pixels, 51)


def run_magnetic_tile(args: Namespace, board: Scoreboard) -> None:
    """The thresholding methods that the paper compares with."""
    data = args.data / "magnetic-tile"
    train, test = (load_dataset(data / split).samples for split in ("train", "test"))
    defective = [sample for sample in train if sample.labels]

    def score_baseline(samples: list[Sample], depth: float | None) -> dict:
        return compute_region_metrics(
            samples, (threshold_image(sample, depth) for sample in samples)
        )

    best = max((0.1, 0.15, 0.2, 0.3, 0.4), key=lambda d: score_baseline(defective, d)["region_iou"])
    for title, metrics in {
        "Otsu": score_baseline(test, None),
        f"{best:.0%} below the local median": score_baseline(test, best),
        "an empty mask": compute_region_metrics(
            test, (np.zeros((s.height, s.width), bool) for s in test)
        ),
    }.items():
        for key, value in metrics.items():
            board.show(f"{title}: {key}", value)


CASES = {
    "filter": run_filter,
    "neu": run_neu,
    "neu-features": run_neu_features,
    "tile": run_magnetic_tile,
}

if __name__ == "__main__":
    parser = create_argument_parser(__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--minutes", type=float, help="in place of each case's own budget")
    options, scoreboard = parser.parse_args(), Scoreboard()
    for case in options.cases:
        CASES[case](options, scoreboard)
    scoreboard.exit()
