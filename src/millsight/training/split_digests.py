"""The digests of the images in each split of a training, which a bundle stores."""

import json
from collections.abc import Sequence

from millsight.datasets.types import SPLITS
from millsight.runtime.bundle import SPLIT_PART, Bundle

SplitDigests = dict[str, set[str]]


def read_split_digests(bundles: Sequence[Bundle]) -> SplitDigests:
    """Return, for each split, the union of the digests that `bundles` store."""
    stored = [json.loads(bundle.parts[SPLIT_PART]) for bundle in bundles]
    return {split: {digest for entry in stored for digest in entry[split]} for split in SPLITS}


def serialize_split_digests(digests: SplitDigests) -> bytes:
    """Return `digests` as the content of the bundle part `SPLIT_PART`."""
    return json.dumps({split: sorted(digests[split]) for split in SPLITS}).encode()
