"""Simulated images, and writers for each label format."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from millsight.core.boxes import as_boxes
from millsight.datasets.types import Sample
from millsight.imaging.simulation import add_simulated_defect, generate_clean_strip

REAL_DATA = Path(__file__).parents[3] / "shared" / "data"
needs_real_data = pytest.mark.skipif(
    not REAL_DATA.is_dir(), reason="no real data beside the checkout"
)


def make_strip_image(seed=0, height=200, width=200, defect=None):
    rng = np.random.default_rng(seed)
    pixels = generate_clean_strip(rng, height, width)
    return (pixels, add_simulated_defect(rng, pixels, defect)) if defect else pixels


def save_image(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def write_text_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def read_directory_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def make_sample(boxes=(), labels=(), digest="0", group=None, split=None, size=200):
    path = Path(f"{digest}.png")
    return Sample(
        path, size, size, as_boxes(boxes), tuple(labels), digest, False, split, group or digest
    )


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "millsight", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, encoding="utf-8", **options)


def read_result_records(output_directory):
    return [
        json.loads(line)
        for line in (output_directory / "results.jsonl").read_text("utf-8").splitlines()
    ]


# Each writer takes a directory and {image name: (pixels, [(class, box), ...])}.


def write_voc(root, images):
    for name, (pixels, objects) in images.items():
        save_image(pixels, root / "JPEGImages" / f"{name}.png")
        body = "".join(
            f"<object><name>{label}</name><bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
            f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
            for label, (x0, y0, x1, y1) in objects
        )
        text = f"<annotation><filename>stale.jpg</filename>{body}</annotation>"
        write_text_file(root / "Annotations" / f"{name}.xml", text)


def _list_class_names(images):
    return sorted({label for _, objects in images.values() for label, _ in objects})


def write_yolo(root, images):
    classes = _list_class_names(images)
    write_text_file(root / "classes.txt", "\n".join(classes))
    for name, (pixels, objects) in images.items():
        save_image(pixels, root / "images" / f"{name}.png")
        height, width = pixels.shape[:2]
        lines = (
            f"{classes.index(label)} {(x0 + x1) / 2 / width} {(y0 + y1) / 2 / height} "
            f"{(x1 - x0) / width} {(y1 - y0) / height}\n"
            for label, (x0, y0, x1, y1) in objects
        )
        write_text_file(root / "labels" / f"{name}.txt", "".join(lines))


def write_coco(root, images, file="annotations/all.json", directory="images"):
    classes = _list_class_names(images)
    content = {"images": [], "annotations": []}
    content["categories"] = [{"id": 7 + i, "name": name} for i, name in enumerate(classes)]
    for index, (name, (pixels, objects)) in enumerate(images.items()):
        save_image(pixels, root / directory / f"{name}.png")
        content["images"].append({"id": index, "file_name": f"C:\\old\\{name}.png"})
        for label, (x0, y0, x1, y1) in objects:
            entry = {"image_id": index, "category_id": 7 + classes.index(label)}
            content["annotations"].append(entry | {"bbox": [x0, y0, x1 - x0, y1 - y0]})
    write_text_file(root / file, json.dumps(content))


def write_labelme(root, images):
    for name, (pixels, objects) in images.items():
        save_image(pixels, root / f"{name}.png")
        shapes = [
            {"label": label, "shape_type": "rectangle", "points": [[x1, y0], [x0, y1]]}
            for label, (x0, y0, x1, y1) in objects
        ]
        write_text_file(
            root / f"{name}.json", json.dumps({"shapes": shapes, "imagePath": f"{name}.png"})
        )


def _make_box_mask(pixels, objects):
    mask = np.zeros(pixels.shape[:2], np.uint8)
    for _, (x0, y0, x1, y1) in objects:
        mask[y0:y1, x0:x1] = 255
    return mask


def write_masks(root, images):
    for name, (pixels, objects) in images.items():
        directory = root / (objects[0][0] if objects else "MT_Free") / "Imgs"
        save_image(pixels, directory / f"{name}.jpg")
        save_image(_make_box_mask(pixels, objects), directory / f"{name}.png")


def write_mvtec(root, images):
    for name, (pixels, objects) in images.items():
        if objects:
            save_image(pixels, root / "test" / objects[0][0] / f"{name}.png")
            save_image(
                _make_box_mask(pixels, objects),
                root / "ground_truth" / objects[0][0] / f"{name}_mask.png",
            )
        else:
            save_image(pixels, root / "train" / "good" / f"{name}.png")


def write_severstal(root, images):
    lines = ["ImageId,ClassId,EncodedPixels"]
    for name, (pixels, objects) in images.items():
        save_image(pixels, root / "train_images" / f"{name}.png")
        for label, (x0, y0, x1, y1) in objects:
            runs = " ".join(f"{x * len(pixels) + y0 + 1} {y1 - y0}" for x in range(x0, x1))
            lines.append(f"{name}.png,{label},{runs}")
    write_text_file(root / "train.csv", "\n".join(lines))


DATASET_WRITERS = {
    "Pascal VOC": write_voc,
    "YOLO": write_yolo,
    "COCO JSON": write_coco,
    "LabelMe": write_labelme,
    "class folders with masks": write_masks,
    "MVTec": write_mvtec,
    "Severstal CSV": write_severstal,
}


def make_simulated_dataset(count, seed=0, side=96):
    images = {}
    for index in range(count):
        kind = ("hole", "line", None)[index % 3]
        generated = make_strip_image(1000 * seed + index, side, side, kind)
        images[f"p{index}"] = (generated[0], [(kind, generated[1])]) if kind else (generated, [])
    return images
