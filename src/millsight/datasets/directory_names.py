"""What a file or directory name says: a split, a clean surface, a defect, or only a file type."""

import re
import unicodedata
from functools import lru_cache

from millsight.datasets.types import Split

MASK_DIRECTORIES = frozenset(
    "mask masks ground_truth groundtruth gt segmentationclass segmentationclasspng".split()
)
LABEL_DIRECTORIES = frozenset("label labels annotation annotations xml xmls json jsons txt".split())
_IMAGE_DIRECTORIES = frozenset("image images img imgs jpegimages pictures photos".split())
CONTAINER_DIRECTORIES = MASK_DIRECTORIES | LABEL_DIRECTORIES | _IMAGE_DIRECTORIES
"""Names that say what type of file a directory holds, and nothing about its content."""

_SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FILLER_WORDS = {"set", "data", "split", "instances", "coco"}
_CLEAN_NAME_PATTERN = re.compile(
    r"(mt[_ -])?(good|ok|clean|free|normal|negatives?|backgrounds?|defect[_ -]?free"
    r"|no[nt]?[_ -]?defect(s|ive)?)([_ -](images|pictures|samples))?"
)
_DEFECT_NAME_PATTERN = re.compile(
    r"(mt[_ -])?(defect|defective|anomal(y|ies|ous)|bad|ng|nok|scratch|crack|crazing|pit|pitting"
    r"|pitted[_ -]surface|dent|hole|blowhole|(rolled[_ -]in[_ -])?scale|inclusion|rust|corrosion"
    r"|stain|crease|sliver|blister|burr|roll[_ -]?mark|lamination)(e?s)?"
)


def normalize_file_name(name: str) -> str:
    """Return `name` in a form that compares equal across operating systems."""
    return unicodedata.normalize("NFC", name).casefold()


@lru_cache(maxsize=1024)
def parse_split_name(name: str) -> Split | None:
    """Return the split in a `name` such as `valid`, `train2017` or `test_images`.

    A name with another word, such as `test_rig`, gives None.
    """
    words = set(re.findall(r"[^\W\d_]+", normalize_file_name(name)))
    words -= CONTAINER_DIRECTORIES | _FILLER_WORDS
    return _SPLIT_WORDS.get(words.pop()) if len(words) == 1 else None


def is_clean_directory_name(name: str) -> bool:
    """Return whether `name`, such as `good` or `no_defect`, means a surface without defects."""
    return _CLEAN_NAME_PATTERN.fullmatch(normalize_file_name(name)) is not None


def is_defect_directory_name(name: str) -> bool:
    """Return whether `name` is a common word for a surface defect."""
    return _DEFECT_NAME_PATTERN.fullmatch(normalize_file_name(name)) is not None


def is_descriptive_name(name: str) -> bool:
    """Return whether the directory `name` says more than a file type or a split."""
    return normalize_file_name(name) not in CONTAINER_DIRECTORIES and not parse_split_name(name)
