"""`report.html` for `inspect`."""

import heapq
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from urllib.parse import quote

from millsight.report.cards import ImageCard, build_inspection_card, embed_image_views
from millsight.report.rendering import render_page
from millsight.report.results import Summary, read_results
from millsight.runtime.model import Model

# The highest-scoring images are embedded, so the page can be mailed. It links to the others.
MAX_EMBEDDED_IMAGES = 600
_MAX_EMBEDDED_PIXELS = 2_000_000_000


def write_inspection_page(
    page: Path,
    results: Path,
    summary: Summary,
    model: Model,
    output_directory: Path,
    notice: str | None,
) -> None:
    """Write the report of one `inspect` to the HTML file `page`.

    Args:
        page: The file to write.
        results: The `results.jsonl` to show.
        summary: Its totals.
        model: The model that produced it.
        output_directory: Where the page will lie; links to images are relative to it.
        notice: A warning for the top of the page, if any.
    """
    selected = _select_embedded_cards(results)

    @lru_cache(maxsize=64)
    def get_directory_url(directory: str) -> str:
        with suppress(ValueError):  # On Windows, no relative path leads to another drive.
            relative = os.path.relpath(Path(directory).resolve(), output_directory.resolve())
            return quote(os.fsencode(relative.replace(os.sep, "/")))
        return Path(directory).resolve().as_uri()

    def generate_cards() -> Iterator[ImageCard]:
        embedded = embed_image_views(selected[index] for index in sorted(selected))
        for index, record in enumerate(read_results(results)):
            if index in selected:
                yield next(embedded)
            else:
                directory, name = os.path.split(record.source)
                link = f"{get_directory_url(directory)}/{quote(os.fsencode(name))}"
                yield build_inspection_card(record, detailed=False) | {"link": link}

    render_page(
        "inspection", page, summary=summary, model=model, notice=notice, cards=generate_cards()
    )


def _select_embedded_cards(results: Path) -> dict[int, ImageCard]:
    """By line number. Verdicts and classes alternate, so that every filter opens on images."""
    heaps: dict[tuple[str, str], list[tuple[float, int, ImageCard]]] = defaultdict(list)
    for index, record in enumerate(read_results(results)):
        if record.score is not None:
            heap = heaps[record.verdict, record.label or ""]
            if len(heap) < MAX_EMBEDDED_IMAGES:
                heapq.heappush(heap, (record.score, -index, build_inspection_card(record)))
            elif record.score > heap[0][0]:
                heapq.heapreplace(heap, (record.score, -index, build_inspection_card(record)))
    selected: dict[int, ImageCard] = {}
    pixel_count = 0
    for rank_entries in zip_longest(*(sorted(heaps[key], reverse=True) for key in sorted(heaps))):
        for _, negated_index, card in filter(None, rank_entries):
            if len(selected) == MAX_EMBEDDED_IMAGES or pixel_count > _MAX_EMBEDDED_PIXELS:
                return selected
            selected[-negated_index] = card
            pixel_count += card["size"][0] * card["size"][1]
    return selected
