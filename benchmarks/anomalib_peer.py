"""Drives anomalib for the comparisons. Runs in the peer's own environment, never in ours.

python anomalib_peer.py padim|patchcore|speed LISTS.json RESULT.json

The lists name the clean training images and the test images. Both models use ResNet18 at
256 pixels, and PatchCore keeps 1 % of its patches.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

sys.modules["openvino_telemetry"] = None

import cv2  # noqa: E402
import numpy as np  # noqa: E402
import torch  # noqa: E402
from anomalib.models.image.padim.torch_model import PadimModel  # noqa: E402
from anomalib.models.image.patchcore.torch_model import PatchcoreModel  # noqa: E402

INPUT_SIZE, CORESET_FRACTION = 256, 0.01
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
TIMED_IMAGE_COUNT = 48


def iterate_batches(paths: list[str], size: int) -> Iterator[torch.Tensor]:
    for start in range(0, len(paths), size):
        images = [cv2.imread(path)[..., ::-1] for path in paths[start : start + size]]
        resized = np.stack(
            [cv2.resize(p, (INPUT_SIZE, INPUT_SIZE), interpolation=cv2.INTER_AREA) for p in images]
        )
        yield (
            torch.from_numpy((resized / np.float32(255) - MEAN) / STD)
            .permute(0, 3, 1, 2)
            .contiguous()
        )


def collect_features(model: Any, paths: list[str]) -> Any:
    model.train().feature_extractor.eval()
    for batch in iterate_batches(paths, 8):
        model(batch)
    return model


def build_patchcore() -> Any:
    return PatchcoreModel(["layer2", "layer3"], "resnet18")


def score_images(job: str, lists: dict[str, list[str]]) -> dict[str, Any]:
    if job == "padim":
        model = collect_features(
            PadimModel("resnet18", ["layer1", "layer2", "layer3"]), lists["train"]
        )
        model.fit()
    else:
        model = collect_features(build_patchcore(), lists["train"])
        model.subsample_embedding(CORESET_FRACTION)
    model.eval()
    scores = [model(batch).pred_score.flatten() for batch in iterate_batches(lists["test"], 8)]
    return {"scores": torch.cat(scores).tolist()}


def measure_speed(lists: dict[str, list[str]]) -> dict[str, float]:
    """Files to scores and maps. The memory bank has its true size, but is not the true coreset."""
    import openvino

    model = collect_features(build_patchcore(), lists["train"][:16]).eval()
    patches = torch.vstack(model.embedding_store)
    model.memory_bank = patches[: int(len(patches) / 16 * len(lists["train"]) * CORESET_FRACTION)]
    paths, cores = lists["test"][:TIMED_IMAGE_COUNT], os.cpu_count() or 1

    def measure_throughput(
        run: Callable[[torch.Tensor], Any], size: int, threads: int = 1
    ) -> float:
        run(next(iterate_batches(paths, size)))
        start_time = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(run, iterate_batches(paths, size)))
        return len(paths) / (time.perf_counter() - start_time)

    rates = {f"PyTorch, batch {size}": measure_throughput(model, size) for size in (1, 8)}

    class Outputs(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            result = self.model(batch)
            return result.pred_score, result.anomaly_map

    graph = openvino.convert_model(
        Outputs().eval(),
        example_input=next(iterate_batches(paths, 1)),
        input=[1, 3, INPUT_SIZE, INPUT_SIZE],
    )
    for streams in (1, cores):
        compiled = openvino.Core().compile_model(graph, "CPU", {"NUM_STREAMS": str(streams)})
        rates[f"OpenVINO, {streams} streams"] = measure_throughput(
            lambda batch, on=compiled: on.create_infer_request().infer(batch.numpy()), 1, streams
        )
    return rates


if __name__ == "__main__":
    name, lists_path, result = sys.argv[1:]
    images = json.loads(Path(lists_path).read_text())
    torch.manual_seed(0)
    with torch.no_grad():
        Path(result).write_text(
            json.dumps(measure_speed(images) if name == "speed" else score_images(name, images))
        )
