"""Splits that are given by a list, not by directory names: `train.txt` and `data.yaml`."""

from pathlib import Path
from typing import NamedTuple

from millsight.datasets.data_yaml import YAML_SUFFIXES, DataYaml, read_data_yaml
from millsight.datasets.directory_names import normalize_file_name, parse_split_name
from millsight.datasets.file_index import DatasetFileIndex
from millsight.datasets.text import read_lines
from millsight.datasets.types import DatasetIssue, Split


class ListedSplits(NamedTuple):
    split_by_image: dict[Path, Split]
    images_by_list: dict[Path, list[Path]]
    issues: list[DatasetIssue]


def read_listed_splits(file_index: DatasetFileIndex) -> ListedSplits:
    """Read the splits that the list files and `data.yaml` files in `file_index` give."""
    listed = ListedSplits({}, {}, [])
    list_files = {
        path: split
        for path in file_index.find_by_suffix(".txt")
        if (split := parse_split_name(path.stem))
        and not file_index.find_images_by_stem(path, path.stem)
    }
    for data_yaml in filter(None, map(read_data_yaml, file_index.find_by_suffix(*YAML_SUFFIXES))):
        for location, split in _resolve_locations(data_yaml, file_index, listed.issues).items():
            if location.is_file():
                list_files[location] = split
            else:
                images = [path for path in file_index.images if path.is_relative_to(location)]
                listed.split_by_image.update(dict.fromkeys(images, split))
    # VOC's trainval.txt repeats train.txt and val.txt, so it goes first and they overrule it.
    for path in sorted(list_files, key=lambda path: normalize_file_name(path.stem) != "trainval"):
        images = [
            image
            for line in read_lines(path)
            for image in file_index.find_images_by_reference(line, path)
        ]
        listed.images_by_list[path] = images
        listed.split_by_image.update(dict.fromkeys(images, list_files[path]))
    return listed


def _resolve_locations(
    data_yaml: DataYaml, file_index: DatasetFileIndex, issues: list[DatasetIssue]
) -> dict[Path, Split]:
    locations: dict[Path, Split] = {}
    for key, entry in data_yaml.entries:
        location = data_yaml.resolve_entry(entry, file_index.root)
        if location and (split := parse_split_name(key)):
            locations[location] = split
        else:
            issues.append(DatasetIssue(data_yaml.path, "note", f"{key}: {entry} was not found"))
    return locations
