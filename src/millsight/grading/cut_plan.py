"""The parts of a coil that break no rule: the longest one, and the set of the highest yield."""

import heapq
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from millsight.core.coil_grading import CutPlan
from millsight.core.coils import Span, round_inward


class RuleViolation(NamedTuple):
    """A part of the coil avoids it by ending at `max_end` or before, or starting at `min_start`."""

    max_end: float
    min_start: float


def plan_cut(
    violations: Iterable[RuleViolation], shipped_span: Span, is_metric: bool
) -> CutPlan | None:
    """Return the longest part of `shipped_span` that avoids all `violations`, if there is one.

    Positions are in metres if `is_metric`, or else in pixels. The result is rounded inward to
    whole millimetres or pixels, so that a cut there excludes the defect.
    """
    start, shipped_end = shipped_span
    longest = 0.0, 0.0
    for violation in [*sorted(violations), RuleViolation(shipped_end, shipped_end)]:
        end = min(violation.max_end, shipped_end)
        if end - start > longest[1] - longest[0]:
            longest = start, end
        start = max(start, violation.min_start)
    rounded = round_inward(longest, 3 if is_metric else 0)
    if rounded is None:
        return None
    return CutPlan(start=rounded[0], end=rounded[1], length=round(rounded[1] - rounded[0], 3))


class _PartialPlan(NamedTuple):
    """Pieces up to one that begins at `start` and may extend to `max_end`, in whole steps."""

    scrap: int
    """The position `start`, less the length of the earlier pieces."""
    piece_count: int
    start: int
    max_end: int
    previous_index: int

    def get_cost(self, position: int) -> tuple[int, int]:
        """Return the scrap before `position`, and the number of pieces."""
        return self.scrap + max(position - self.max_end, 0), self.piece_count


def plan_pieces(
    violations: Iterable[RuleViolation],
    shipped_span: Span,
    is_metric: bool,
    min_length: float = 0,
    margin: float = 0,
) -> list[CutPlan]:
    """Return the pieces of the greatest total length, and among such plans the fewest pieces.

    Each lies in `shipped_span`, is at least `min_length` long, and would avoid all `violations`
    even if it were `margin` longer at both ends. Lengths are in metres if `is_metric`, or else in
    pixels. Cuts are at whole millimetres or pixels, rounded into the piece.
    """
    scale = 1000 if is_metric else 1

    # The inner round removes floating-point error: 0.29 * 100 is 28.999...
    def round_up(length: float) -> int:
        return math.ceil(round(length * scale, 6))

    def round_down(length: float) -> int:
        return math.floor(round(length * scale, 6))

    head, tail = round_up(shipped_span[0]), round_down(shipped_span[1])
    limits = [(round_down(end - margin), round_up(start + margin)) for end, start in violations]
    min_steps = max(round_up(min_length), 1)
    windows = [
        (start, end) for start, end in _find_windows(limits, head, tail) if end - start >= min_steps
    ]
    return [
        CutPlan(start=start / scale, end=end / scale, length=(end - start) / scale)
        for start, end in _choose_pieces(windows, min_steps)
    ]


def _find_windows(limits: list[tuple[int, int]], head: int, tail: int) -> Iterator[tuple[int, int]]:
    """Yield spans that avoid all `limits`, among them every maximal one, in order of start."""
    start = head
    for max_end, min_start in sorted(limits):
        if max_end >= tail:
            break
        if min_start > start:
            yield start, max_end
            start = min_start
    yield start, tail


def _choose_pieces(windows: list[tuple[int, int]], min_length: int) -> list[tuple[int, int]]:
    """Choose at most one piece in each of `windows`, which overlap where a rule allows a count.

    In some optimal plan, each piece starts at the start of its window, or `min_length` after the
    previous piece's start. A sweep visits those positions, and extends the cheapest plan at each.
    """
    if not windows:
        return []
    plans = [_PartialPlan(0, 0, 0, 0, 0)]
    # A plan is pending until its last piece has `min_length`, and then open until its `max_end`.
    pending: list[tuple[int, int]] = []
    open_plans: list[tuple[int, int, int]] = []
    best_closed = 0
    events = [(start, index) for index, (start, _) in enumerate(windows)]
    events.append((windows[-1][1], -1))
    window_index, last_cost, best = 0, None, 0
    while events:
        position, event_index = heapq.heappop(events)
        if event_index >= 0:
            window_index, last_cost = event_index, None
        while pending and pending[0][0] <= position:
            index = heapq.heappop(pending)[1]
            heapq.heappush(open_plans, (plans[index].scrap, plans[index].piece_count, index))
        while open_plans and plans[open_plans[0][2]].max_end < position:
            index = heapq.heappop(open_plans)[2]
            if plans[index].get_cost(position) < plans[best_closed].get_cost(position):
                best_closed = index
        best = best_closed
        if open_plans and open_plans[0][:2] < plans[best].get_cost(position):
            best = open_plans[0][2]
        cost, max_end = plans[best].get_cost(position), windows[window_index][1]
        if position + min_length <= max_end and (last_cost is None or cost < last_cost):
            last_cost = cost
            heapq.heappush(pending, (position + min_length, len(plans)))
            heapq.heappush(events, (position + min_length, -1))
            plans.append(_PartialPlan(cost[0], cost[1] + 1, position, max_end, best))
    pieces = []
    next_start = windows[-1][1]
    while best:
        plan = plans[best]
        pieces.append((plan.start, min(plan.max_end, next_start)))
        next_start, best = plan.start, plan.previous_index
    return pieces[::-1]
