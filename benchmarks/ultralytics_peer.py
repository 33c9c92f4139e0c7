"""Drives Ultralytics for the comparisons. Runs in the peer's own environment, never in ours.

python ultralytics_peer.py train DATA WORK --minutes 20 --size 320
python ultralytics_peer.py speed IMAGES WORK --size 160
"""

import argparse
import itertools
import json
import os
import shutil
import time
from pathlib import Path
from typing import Any

CORE_COUNT = os.cpu_count() or 1
NETWORK = "yolo26n"  # Ultralytics' fastest detector on a CPU.
SAMPLE_COUNT = 320


def import_yolo(work: Path) -> Any:
    """Import Ultralytics offline, with every core (left alone it keeps one back)."""
    config = work / "config"
    (config / "Ultralytics").mkdir(parents=True, exist_ok=True)
    (config / "Ultralytics" / "Arial.ttf").touch()  # Present, so it is not downloaded.
    os.environ.update(
        YOLO_CONFIG_DIR=str(config),
        YOLO_OFFLINE="true",
        YOLO_AUTOINSTALL="false",
        OMP_NUM_THREADS=str(CORE_COUNT),
        CI="true",  # Silences OpenVINO's telemetry.
    )
    import ultralytics

    ultralytics.settings.update(sync=False)
    return ultralytics.YOLO


def describe_data(directory: Path, names: list[str]) -> Path:
    description = directory / "data.yaml"
    splits = {"train": "images", "val": "images"}
    description.write_text(json.dumps({"path": str(directory), **splits, "names": names}))
    return description


def train(data: Path, work: Path, minutes: float, size: int, epochs: int | None) -> dict[str, Any]:
    """Train YOLOv10n on the whole training split, and predict the test split."""
    yolo = import_yolo(work)
    import torch

    train_copy = work / "train"  # Ultralytics writes caches beside the labels.
    for part in ("images", "labels"):
        (train_copy / part).mkdir(parents=True, exist_ok=True)
        for file in (data / "train" / part).iterdir():
            shutil.copyfile(file, train_copy / part / file.name)
    names = (data / "train" / "classes.txt").read_text().splitlines()
    model = yolo("yolov10n.yaml")
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(CORE_COUNT))
    model.train(
        data=describe_data(train_copy, names),
        **({"epochs": epochs} if epochs else {"time": minutes / 60}),
        imgsz=size,
        # Both sides use a GPU where there is one. The check for mixed precision needs a download.
        **({"device": 0, "batch": 64, "workers": 4} if torch.cuda.is_available() else {}),
        amp=False,
        cache="ram",
        val=False,
        plots=False,
        project=work,
        name="run",
        exist_ok=True,
    )
    trained_model = yolo(work / "run" / "weights" / "last.pt")
    results = trained_model.predict(data / "test" / "images", imgsz=size, conf=0.001, stream=True)
    return {
        "epochs": model.trainer.epoch + 1,
        "names": names,
        "rows": {Path(result.path).name: result.boxes.data.tolist() for result in results},
    }


def measure_speed(images: Path, work: Path, size: list[int]) -> dict[str, Any]:
    """Return the warm images a second of every setting, on files and on arrays in memory."""
    yolo = import_yolo(work)
    import cv2

    files = sorted(images.iterdir())[:SAMPLE_COUNT]
    for name, count in (("calibration/images", 16), ("sample", SAMPLE_COUNT)):
        (work / name).mkdir(parents=True, exist_ok=True)
        for file in files[:count]:
            shutil.copyfile(file, work / name / file.name)
    calibration = describe_data(work / "calibration", [str(index) for index in range(80)])
    arrays = [cv2.imread(str(file)) for file in files]
    imgsz = size if len(size) > 1 else size[0]

    def measure_rate(model: Any, sources: list[Any], batch: int) -> float:
        started, count = time.perf_counter(), 0
        for source in sources:
            results = model.predict(source, imgsz=imgsz, batch=batch, stream=True, verbose=False)
            count += sum(1 for _ in results)
        return count / (time.perf_counter() - started)

    rates: dict[str, dict[str, float]] = {"files": {}, "memory": {}}
    for int8, batch in itertools.product((False, True), (1, 8)):
        setting = f"{NETWORK}-{'int8' if int8 else 'float'}-batch{batch}"
        exported = work / f"{setting}_openvino_model"
        if not exported.exists():
            options = {"int8": True, "data": calibration} if int8 else {}
            export_path = yolo(f"{NETWORK}.yaml").export(
                format="openvino", imgsz=imgsz, batch=batch, **options
            )
            shutil.move(export_path, exported)
        model = yolo(exported, task="detect")
        batches = [arrays[start : start + batch] for start in range(0, len(arrays), batch)]
        measure_rate(model, batches[:3], batch)
        rates["memory"][setting] = measure_rate(model, batches, batch)
        rates["files"][setting] = measure_rate(model, [work / "sample"], batch)
    return rates


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["train", "speed"])
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("work", type=lambda text: Path(text).resolve())
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--epochs", type=int, help="in place of --minutes")
    parser.add_argument(
        "--size", type=int, nargs="+", required=True, help="a side, or rows and columns"
    )
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    os.chdir(options.work)
    if options.job == "train":
        result = train(options.data, options.work, options.minutes, options.size[0], options.epochs)
    else:
        result = measure_speed(options.data, options.work, options.size)
    (options.work / f"{options.job}.json").write_text(json.dumps(result))
