"""The statement of readiness, from random frames that no training, threshold or score has used."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from millsight.commissioning.state import CommissioningState, RoundFrame
from millsight.core.records import Verdict
from millsight.evaluation.intervals import compute_wilson_interval

ReadinessVerdict = Literal["no model", "not ready", "not yet shown", "ready"]

_MAX_GROWTH_FACTOR = 50


@dataclass(frozen=True)
class RateEstimate:
    """`count` of `total` frames, with a 95 % interval for the rate on new frames."""

    count: int
    total: int
    interval: tuple[float, float]

    def __str__(self) -> str:
        if not self.total:
            return "not measured"
        lower, upper = math.floor(100 * self.interval[0]), math.ceil(100 * self.interval[1])
        rate = 100 * self.count / self.total
        return f"{self.count} of {self.total}, {rate:.0f} % (95 % interval: {lower} to {upper} %)"


@dataclass(frozen=True)
class Readiness:
    """`verdict` is "no model", "not ready", "not yet shown" or "ready". `advice` says why."""

    verdict: ReadinessVerdict
    advice: list[str]
    model: str | None = None
    recall: RateEstimate | None = None
    """Defective frames that are not "ok"."""
    false_alarms: RateEstimate | None = None
    """Clean frames that are not "ok"."""
    recall_by_class: dict[str, RateEstimate] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [f"Readiness: {self.verdict}."]
        if self.model:
            lines.append(f"  defective frames found: {self.recall}")
            lines += [f"    {name}: {rate}" for name, rate in self.recall_by_class.items()]
            lines.append(f"  false alarms on clean frames: {self.false_alarms}")
        return "\n".join([*lines, *(f"  {sentence}" for sentence in self.advice)])


def _count_independent(frames: Sequence[RoundFrame]) -> float:
    """Kish's effective sample size, with the frames of a group taken as fully correlated."""
    sizes = Counter(frame.group for frame in frames).values()
    return len(frames) ** 2 / max(sum(size**2 for size in sizes), 1)


def _estimate_alarm_rate(
    frames: Sequence[RoundFrame], verdicts: Mapping[str, Verdict]
) -> RateEstimate:
    count = sum(verdicts[frame.id] != "ok" for frame in frames)
    interval = compute_wilson_interval(count / max(len(frames), 1), _count_independent(frames))
    return RateEstimate(count, len(frames), interval)


def assess_readiness(
    state: CommissioningState, model_id: str, verdicts: Mapping[str, Verdict]
) -> Readiness:
    """Compare the labelled test frames of `state` with the `verdicts` of the model `model_id`.

    It is ready only if both intervals lie within the limits in the settings.
    """
    frames = list(state.iterate_labelled("test"))
    defective = [frame for frame in frames if state.is_defective(frame)]
    clean = [frame for frame in frames if not state.is_defective(frame)]
    recall, false_alarms = (_estimate_alarm_rate(part, verdicts) for part in (defective, clean))
    recall_by_class = {
        entry.name: _estimate_alarm_rate(
            [frame for frame in frames if entry.name in frame.labels], verdicts
        )
        for entry in state.classes
        if not entry.harmless
    }
    min_recall, max_rate = state.settings.min_recall, state.settings.false_alarms
    failures, doubts = [], []
    if recall.count < min_recall * recall.total:
        failures.append(
            f"It finds under {100 * min_recall:g} % of the defective frames. Label another round, "
            "and train for longer."
        )
    elif recall.interval[0] < min_recall:
        miss_count = recall.total - recall.count
        shortage = _describe_shortage(defective, miss_count, 1 - min_recall, "defective")
        doubts.append(f"A recall of {100 * min_recall:g} % is not yet shown: {shortage}.")
    if false_alarms.count > max_rate * false_alarms.total:
        failures.append(
            f"It raises an alarm on over {100 * max_rate:g} % of the clean frames. Label another "
            "round, add random frames for a better threshold, and train again."
        )
    elif false_alarms.interval[1] > max_rate:
        shortage = _describe_shortage(clean, false_alarms.count, max_rate, "clean")
        doubts.append(f"At most {100 * max_rate:g} % false alarms is not yet shown: {shortage}.")
    statuses = Counter(frame.status for frame in state.frames.values() if frame.split == "test")
    if open_count := statuses["open"] + statuses["waiting"]:
        # The frames that are left for last are the hard ones.
        doubts.append(f"Random frames that still need their labels: {open_count}.")
    advice = failures + doubts
    verdict: ReadinessVerdict = "not ready" if failures else "not yet shown" if doubts else "ready"
    if verdict == "ready":
        advice.append(
            f"On frames like these, it finds at least {100 * min_recall:g} % of the defective "
            f"ones, with at most {100 * max_rate:g} % false alarms."
        )
    if statuses["set aside"]:
        advice.append(f"Random frames that are set aside and not counted: {statuses['set aside']}.")
    return Readiness(verdict, advice, model_id, recall, false_alarms, recall_by_class)


def _describe_shortage(
    frames: Sequence[RoundFrame], error_count: int, max_error_rate: float, kind: str
) -> str:
    """Say how many frames of `kind` would bound the error rate, if it stays as it is."""
    error_rate = error_count / max(len(frames), 1)
    independent_count = _count_independent(frames)
    max_count = math.ceil(_MAX_GROWTH_FACTOR / max_error_rate)
    for required_count in range(math.ceil(independent_count), max_count):
        if compute_wilson_interval(error_rate, required_count)[1] <= max_error_rate:
            return (
                f"that takes about {required_count} independent {kind} frames among the random "
                f"ones, and there are {math.floor(independent_count + 1e-9)}"
            )
    return "the model is too close to that limit, so label another round and train again"
