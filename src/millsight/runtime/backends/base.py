"""The interface between a pipeline and the engine that runs its graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

from millsight.core.arrays import Array

PendingOutputs = Callable[[], Sequence[Array]]
"""Blocks until an inference has finished, and returns its outputs. Call it once."""


class InferenceSession(ABC):
    """One loaded graph. Implementations are thread-safe."""

    @abstractmethod
    def __call__(self, batch: Array) -> Sequence[Array]:
        """Run the graph on `batch`, which is (N, H, W, C) for images.

        The outputs are in the graph's order; `runtime.graph_outputs` gives them their names.
        """

    def start_inference(self, batch: Array) -> PendingOutputs:
        """Start the graph on `batch`. An engine without a queue of its own finishes at once."""
        outputs = self(batch)
        return lambda: outputs

    def without_specialization(self) -> Self:
        """Return a session that does not recompile its graph for frequent input shapes."""
        return self
