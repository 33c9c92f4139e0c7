"""Writers for the label formats that Millsight only reads, and shortcuts for loaded datasets."""

import json

import numpy as np

from millsight.datasets.loader import load_dataset
from support.common import DATASET_WRITERS, make_strip_image, save_image, write_text_file

WIDTH, HEIGHT = 60, 40


def save_test_image(path, seed=0):
    return save_image(make_strip_image(seed, HEIGHT, WIDTH), path)


def load_samples(data):
    return {sample.path.stem: sample for sample in load_dataset(data).samples}


def load_objects(data):
    """Each image's classes with their boxes, rounded to whole pixels, by file stem."""
    return {
        stem: list(zip(sample.labels, map(tuple, sample.boxes.round().tolist()), strict=True))
        for stem, sample in load_samples(data).items()
    }


def load_splits(data):
    return {stem: sample.split for stem, sample in load_samples(data).items()}


def load_issue_text(data):
    return "\n".join(map(str, load_dataset(data).problems))


def save_images(root, images):
    for name, (pixels, _) in images.items():
        save_image(pixels, root / "images" / f"{name}.png")


def write_cvat(root, images):
    save_images(root, images)
    elements = []
    for name, (pixels, objects) in images.items():
        height, width = pixels.shape
        elements.append(f'<image name="{name}.png" width="{width}" height="{height}">')
        elements += [
            f'<box label="{label}" xtl="{x0}" ytl="{y0}" xbr="{x1}" ybr="{y1}" rotation="0"/>'
            for label, (x0, y0, x1, y1) in objects
        ]
        elements.append("</image>")
    write_text_file(root / "annotations.xml", f"<annotations>{''.join(elements)}</annotations>")


def write_label_studio(root, images):
    save_images(root, images)
    tasks = []
    for name, (pixels, objects) in images.items():
        height, width = pixels.shape
        results = []
        for label, (x0, y0, x1, y1) in objects:
            per_cent = np.array([x0, y0, x1 - x0, y1 - y0]) * 100 / ([width, height] * 2)
            value = dict(zip(("x", "y", "width", "height"), per_cent, strict=True))
            size = {"original_width": width, "original_height": height}
            results.append({"value": value | {"rectanglelabels": [label]}, **size})
        url = f"/data/upload/7/5e1f00ab-{name.replace(' ', '_')}.png"
        tasks.append({"data": {"image": url}, "annotations": [{"result": results}]})
    write_text_file(root / "project.json", json.dumps(tasks))


def write_box_csv(root, images):
    save_images(root, images)
    lines = ["filename,class,xmin,ymin,xmax,ymax"]
    for name, (_, objects) in images.items():
        rows = [",".join(map(str, (label, *box))) for label, box in objects]
        lines += [f"{name}.png,{row}" for row in rows or [",,,,"]]
    write_text_file(root / "boxes.csv", "\n".join(lines))


def write_label_csv(root, images):
    save_images(root, images)
    lines = ["image,label"]
    for name, (_, objects) in images.items():
        lines.append(f"{name}.png,{'|'.join(label for label, _ in objects) or 'good'}")
    write_text_file(root / "labels.csv", "\n".join(lines))


def write_colour_masks(root, images):
    colours = {}
    for name, (pixels, objects) in images.items():
        save_image(pixels, root / "JPEGImages" / f"{name}.png")
        mask = np.zeros((*pixels.shape, 3), np.uint8)
        for label, (x0, y0, x1, y1) in objects:
            mask[y0:y1, x0:x1] = colours.setdefault(label, (20, 9, 40 * len(colours)))
        save_image(mask, root / "SegmentationClass" / f"{name}.png")
    lines = [f"{label}:{','.join(map(str, colour))}::" for label, colour in colours.items()]
    write_text_file(root / "labelmap.txt", "\n".join(["# label", "background:0,0,0::", *lines]))


LAYOUT_WRITERS = {
    "voc": DATASET_WRITERS["Pascal VOC"],
    "yolo": DATASET_WRITERS["YOLO"],
    "coco": DATASET_WRITERS["COCO JSON"],
    "labelme": DATASET_WRITERS["LabelMe"],
    "severstal": DATASET_WRITERS["Severstal CSV"],
    "masks": write_colour_masks,
    "cvat": write_cvat,
    "label-studio": write_label_studio,
    "csv": write_box_csv,
    "label-csv": write_label_csv,
}
"""By the key of each format in `FORMATS`."""
