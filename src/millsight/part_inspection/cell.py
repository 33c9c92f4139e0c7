"""A running inspection cell: the only module that wires sources, store and protocols together."""

import logging
import os
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from millsight.core.arrays import Array
from millsight.core.errors import require_packages
from millsight.core.part_records import CellStatus, PartResult
from millsight.core.progress import Progress
from millsight.part_inspection.config import PartsConfig, ViewConfig
from millsight.part_inspection.inspector import PartInspector
from millsight.part_inspection.models import ModelSource, ViewModels
from millsight.part_inspection.recorder import PartRecorder
from millsight.part_inspection.retention import prune_parts
from millsight.part_inspection.sources.attached import AttachedSource
from millsight.part_inspection.sources.base import ViewSource
from millsight.part_inspection.sources.camera import CameraSource
from millsight.part_inspection.sources.files import NamedFileSource, NewFileSource
from millsight.part_inspection.triggers import create_trigger
from millsight.part_inspection.views import FrameHistory
from millsight.store.database import Store, StoreError
from millsight.store.part_cells import require_unused_cell_name
from millsight.store.parts import list_recent_digests

logger = logging.getLogger(__name__)

_MAINTENANCE_INTERVAL_SECONDS = 1
_MAINTENANCE_CYCLES_PER_PRUNE = 10

PartImage = str | Path | bytes | Array


class _Endpoint(Protocol):
    address: str

    def get_problem(self) -> str | None: ...

    def close(self) -> None: ...


class PartCell:
    """A running cell, from `millsight.parts`. As a context manager, it closes on exit.

    Attributes:
        addresses: Where it takes triggers, one text for each protocol.
        store_name: The store's file or URL, without a password.
    """

    def __init__(
        self,
        config: PartsConfig,
        config_path: str | None,
        model: ModelSource | None,
        device: str,
        store_location: str | Path | None,
        progress: Progress,
    ) -> None:
        self._config, self._progress = config, progress
        self._endpoints: list[_Endpoint] = []
        self._is_closing = threading.Event()
        with ExitStack() as resources:
            self._store = store = resources.enter_context(Store(store_location))
            require_unused_cell_name(store, config.name)
            self._models = ViewModels(config, store, model, device)
            sources = {view.name: self._open_source(view, resources) for view in config.view}
            with store.read() as connection:
                digests = list_recent_digests(connection, config.name, config.repeat_window)
            history = FrameHistory(config.repeat_window * len(sources), digests)
            recorder = PartRecorder(config, config_path, store)
            resources.callback(recorder.close)
            self._inspector = PartInspector(config, sources, self._models, history, recorder)
            recorder.start(self._list_input_problems)
            # Pending parts are answered while the protocols are open, and stored after them.
            endpoint_resources = resources.enter_context(ExitStack())
            resources.callback(self._inspector.close)
            self._open_endpoints(endpoint_resources)
            maintenance_thread = threading.Thread(target=self._run_maintenance, daemon=True)
            maintenance_thread.start()
            resources.callback(maintenance_thread.join)
            self._resources = resources.pop_all()
        self.store_name = store.name
        self.addresses = [endpoint.address for endpoint in self._endpoints]

    def inspect(
        self,
        part: str,
        images: PartImage | Mapping[str, PartImage] | None = None,
        *,
        sequence: int | None = None,
    ) -> PartResult:
        """Trigger the part with the id `part`, and return its result by the deadline.

        `images` has a path, a file's content or an RGB or grey array for each view that has no
        `source`, by the view's name; one such view needs no dictionary. `sequence` lets the cell
        recognise a repeated trigger. Any thread may call this, and a fault gives a reject.
        """
        trigger = create_trigger("python", part, sequence)
        if images is None:
            images = {}
        elif not isinstance(images, Mapping):
            images = {self._config.default_image_view: images}
        try:
            contents = {name: _load_image(image) for name, image in images.items()}
            trigger = replace(trigger, images=contents)
        except (OSError, ValueError) as error:
            trigger = replace(trigger, error=f"an image cannot be read: {error}")
        return self._inspector.submit_trigger(trigger).answer.result()

    def get_status(self) -> CellStatus:
        """Return whether the cell is ready, and its counts since it started."""
        status = self._inspector.get_status()
        return replace(status, problems=(*status.problems, *self._list_endpoint_problems()))

    def wait(self) -> None:
        """Block until the cell is closed, or until Ctrl+C."""
        while not self._is_closing.is_set():
            time.sleep(0.2)  # On Windows, Ctrl+C does not interrupt a wait for an event.

    def close(self) -> None:
        """Answer the pending parts, store them, and release the cameras and ports."""
        self._is_closing.set()
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_source(self, view: ViewConfig, resources: ExitStack) -> ViewSource:
        source_class: type[ViewSource] = AttachedSource
        if view.is_camera:
            source_class = CameraSource
        elif view.source:
            source_class = NamedFileSource if view.file else NewFileSource
        source = source_class(
            view, lambda: self._models.inspectors[view.name].model.pipeline.preprocessing.colour
        )
        resources.callback(source.close)
        return source

    def _open_endpoints(self, resources: ExitStack) -> None:
        def add_endpoint(endpoint: _Endpoint) -> None:
            resources.callback(endpoint.close)
            self._endpoints.append(endpoint)

        config = self._config
        # The OPC UA server keeps the interpreter busy for a second, so it starts first.
        if config.opcua:
            require_packages("asyncua", extra="plant", feature="[opcua]")
            from millsight.part_inspection.protocols.opcua import OpcUaEndpoint

            add_endpoint(OpcUaEndpoint(config.opcua, self._inspector))
        if config.http:
            from millsight.part_inspection.protocols.http import HttpEndpoint

            add_endpoint(HttpEndpoint(config.http, self._inspector))
        if config.mqtt:
            from millsight.part_inspection.protocols.mqtt import MqttEndpoint

            add_endpoint(MqttEndpoint(config.mqtt, self._inspector))

    def _list_endpoint_problems(self) -> list[str]:
        return [problem for endpoint in self._endpoints if (problem := endpoint.get_problem())]

    def _list_input_problems(self) -> list[str]:
        return self._inspector.list_source_problems() + self._list_endpoint_problems()

    def _run_maintenance(self) -> None:
        """Report to `progress` from here, so that a blocked terminal delays no answer."""
        previous = CellStatus(self._config.name)
        for cycle in count():
            status = self.get_status()
            self._report_status(status, previous)
            previous = status
            try:
                if message := self._models.follow_promotion():
                    self._progress.say(message)
                if cycle % _MAINTENANCE_CYCLES_PER_PRUNE == 0:
                    prune_parts(self._store, self._config, self._is_closing)
            except StoreError:
                logger.debug("maintenance failed", exc_info=True)  # The status has the problem.
            except Exception:  # No failure may prevent the next cycle.
                logger.exception("maintenance failed")
            if self._is_closing.wait(_MAINTENANCE_INTERVAL_SECONDS):
                return

    def _report_status(self, status: CellStatus, previous: CellStatus) -> None:
        if self._is_closing.is_set():
            return
        for problem in status.problems:
            if problem not in previous.problems:
                self._progress.say(f"not ready: {problem}")
        if status.ready and not previous.ready:
            self._progress.say("ready again")
        self._progress.advance(0, status.describe_counts())


def _load_image(image: PartImage) -> bytes | Array:
    if isinstance(image, str | os.PathLike):
        return Path(image).read_bytes()
    # The image is stored after the answer, when the caller may have reused its buffer.
    return image if isinstance(image, bytes) else np.array(image)
