"""Which images belong together: copies, and those of one part or coil."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from millsight.core.arrays import Array
from millsight.core.class_names import normalize_class_name
from millsight.core.graph import label_connected_components
from millsight.datasets.file_index import DatasetFileIndex
from millsight.datasets.near_duplicates import find_near_duplicates
from millsight.datasets.parts import infer_parts
from millsight.datasets.splits import find_leaked_samples
from millsight.datasets.text import read_lines, read_table_rows
from millsight.datasets.types import DatasetIssue, Sample

GROUPS_FILE = "groups.csv"
_IMAGE_COLUMNS = ("image", "picture", "file", "filename", "path")


class ImageFeatures(NamedTuple):
    appearance: Array
    """From `compute_appearance_features`."""
    signature: Array
    """From `compute_texture_signature`."""


def encode_groups_csv(rows: Iterable[tuple[str, str]]) -> bytes:
    """Return the content of a `groups.csv` for `rows` of an image name and a group name."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([("image", "group"), *rows])
    return buffer.getvalue().encode()


def assign_groups(
    samples: list[Sample], features: Sequence[ImageFeatures], file_index: DatasetFileIndex
) -> tuple[list[Sample], list[DatasetIssue]]:
    """Return `samples` with their groups, and the duplicates and leaks among them.

    Args:
        samples: The images, in natural file order.
        features: Those of each sample.
        file_index: Its `groups.csv` files name the parts; without one, parts are inferred.
    """
    issues = []
    indices_by_digest: dict[str, list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        duplicates = indices_by_digest[sample.digest]
        if duplicates:
            message = f"is the same image as {samples[duplicates[0]].path}"
            issues.append(DatasetIssue(sample.path, "picture", message))
        duplicates.append(index)
    copies = find_near_duplicates(samples, [item.signature for item in features])
    if file_index.find_by_name(GROUPS_FILE):
        parts = _read_named_groups(samples, file_index, issues)
    else:
        parts = infer_parts(samples, [item.appearance for item in features])
    index_groups = [*indices_by_digest.values(), *copies, *parts]
    links = [(indices[0], index) for indices in index_groups for index in indices[1:]]
    root_indices = label_connected_components(len(samples), links)
    grouped = [
        replace(sample, group=samples[root_index].digest)
        for sample, root_index in zip(samples, root_indices, strict=True)
    ]
    return grouped, issues + _describe_leaks(grouped, copies)


def _read_named_groups(
    samples: list[Sample], file_index: DatasetFileIndex, issues: list[DatasetIssue]
) -> list[list[int]]:
    index_by_path = {sample.path: index for index, sample in enumerate(samples)}
    indices_by_group: dict[str, list[int]] = defaultdict(list)
    headers = [{column, "group"} for column in _IMAGE_COLUMNS]
    for path in file_index.find_by_name(GROUPS_FILE):
        for line_number, row in read_table_rows(path, read_lines(path), headers):
            name = next(row[column] for column in _IMAGE_COLUMNS if column in row)
            images = file_index.find_images_by_reference(name, path)
            if not images:
                message = f"line {line_number}: no image found for {name}"
                issues.append(DatasetIssue(path, "note", message))
            if row["group"]:
                indices = [index_by_path[image] for image in images if image in index_by_path]
                indices_by_group[normalize_class_name(row["group"])] += indices
    return list(indices_by_group.values())


def _describe_leaks(samples: list[Sample], copies: list[list[int]]) -> list[DatasetIssue]:
    """One issue for each sample that `split_samples` drops, since its group is in another split."""
    first_copies = {samples[index]: samples[indices[0]] for indices in copies for index in indices}

    def list_relations(sample: Sample) -> list[tuple[str, object]]:
        return [
            ("the same image as", sample.digest),
            ("a near-duplicate of", first_copies.get(sample, sample)),
            ("in one group with", sample.group),
        ]

    leaked = find_leaked_samples(samples)
    kept_samples: dict[tuple[str, object], Sample] = {}
    for sample in samples:
        if sample.split and sample not in leaked:
            for relation in list_relations(sample):
                kept_samples.setdefault(relation, sample)
    issues = []
    for sample in filter(leaked.__contains__, samples):
        relation = next(filter(kept_samples.__contains__, list_relations(sample)))
        other = kept_samples[relation]
        message = (
            f"is in {sample.split}, but is {relation[0]} {other.path} in {other.split}, "
            "so `train` does not use it"
        )
        issues.append(DatasetIssue(sample.path, "leak", message))
    return issues
