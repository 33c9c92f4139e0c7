"""The strip's speed over time, from the PLC's samples, and delaying frames until it is known."""

import math
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from millsight.core.arrays import Array
from millsight.streaming.messages import SpeedSample
from millsight.streaming.sources.base import Frame, SourceItem

_MAX_SAMPLE_COUNT = 20_000
# The time that a sample may take from the PLC to the worker.
_DELIVERY_SECONDS = 0.05


class SpeedHistory:
    """One thread adds samples, and another reads them."""

    def __init__(self, update_seconds: float) -> None:
        """The speed is interpolated between samples that are at most `update_seconds` apart."""
        self._update_seconds = update_seconds
        self._samples = [SpeedSample(0, None)]

    def add_sample(self, sample: SpeedSample) -> None:
        """Add `sample`, which follows all earlier ones."""
        samples = self._samples
        if len(samples) > _MAX_SAMPLE_COUNT:
            samples = self._samples = [SpeedSample(0, None), *samples[_MAX_SAMPLE_COUNT // 2 :]]
        samples.append(sample._replace(timestamp=max(sample.timestamp, samples[-1].timestamp)))

    def is_settled(self, timestamp: float, now: float) -> bool:
        """Whether no sample that arrives after `now` will change the speed up to `timestamp`."""
        latest = self._samples[-1]
        if latest.timestamp >= timestamp:
            return True
        last_change_time = timestamp if latest.speed is None else latest.timestamp
        return now > max(timestamp, last_change_time + self._update_seconds) + _DELIVERY_SECONDS

    def compute_speeds(self, timestamps: Array) -> Array:
        """Return the metres a minute at the ascending `timestamps`, and NaN where unknown."""
        samples, key = self._samples, attrgetter("timestamp")
        first_index = max(bisect_right(samples, timestamps[0], key=key) - 1, 0)
        relevant = samples[first_index : bisect_right(samples, timestamps[-1], key=key) + 1]
        speeds = np.full(len(timestamps), np.nan)
        for sample, following in zip(relevant, [*relevant[1:], None], strict=True):
            end_time = following.timestamp if following else math.inf
            start, end = timestamps.searchsorted([sample.timestamp, end_time])
            times, interval = timestamps[start:end], end_time - sample.timestamp
            next_speed = following.speed if following else None
            if sample.speed is None:
                if next_speed is not None:  # The first speed also holds shortly before it arrives.
                    speeds[start:end][times >= end_time - self._update_seconds] = next_speed
                continue
            speeds[start:end] = sample.speed
            if next_speed is not None and 0 < interval <= self._update_seconds:
                slope = (next_speed - sample.speed) / interval
                speeds[start:end] += slope * (times - sample.timestamp)
            speeds[start:end][times > (sample.expiry_time or math.inf)] = np.nan
        return speeds


class ItemDelay:
    """Holds a source's items, in order, until the speed up to each frame is settled."""

    def __init__(self, history: SpeedHistory) -> None:
        self._history = history
        self._items: deque[SourceItem] = deque()

    def add_item(self, item: SourceItem, now: float | None = None) -> Iterator[SourceItem]:
        """Add `item`, which was read at `now`, and yield the items that are due."""
        now = now or time.time()
        if isinstance(item, Frame):
            self._items.append(item._replace(timestamp=item.timestamp or now))
        elif item is not None:
            self._items.append(item)
        while self._items:
            first = self._items[0]
            if isinstance(first, Frame) and not self._history.is_settled(first.timestamp or 0, now):
                break
            yield self._items.popleft()

    def flush(self) -> Iterator[SourceItem]:
        """Yield all remaining items."""
        while self._items:
            yield self._items.popleft()
