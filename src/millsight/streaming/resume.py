"""Deciding whether a run continues from its checkpoint, or starts anew."""

import hashlib
import json
import logging
from collections.abc import Sequence

from millsight.core.progress import Progress
from millsight.store.database import Store
from millsight.store.line_results import get_attempt_key, load_attempt_details
from millsight.streaming.checkpoint import LineCheckpoint
from millsight.streaming.config import LineConfig
from millsight.streaming.publishers.registry import PUBLISHERS
from millsight.streaming.result_writer import ResultWriter, SourceDescription, load_line_checkpoint
from millsight.streaming.sources.base import SourceSpec
from millsight.streaming.sources.registry import can_resume_source
from millsight.streaming.tracking.coil_tracker import CoilTracker

logger = logging.getLogger(__name__)

# Settings that change no result, so a run may resume under other values.
_OPERATIONAL_KEYS = {
    "store",
    "heartbeat_seconds",
    "wait_seconds",
    "screen",
    "alarms",
    "retention",
    *PUBLISHERS,
}


def restore_tracker(
    store: Store,
    run_id: str,
    config: LineConfig,
    source_specs: Sequence[SourceSpec],
    source: SourceDescription,
    named_model_ids: Sequence[str],
    progress: Progress,
) -> CoilTracker:
    """Return the tracker for a run. If that cannot resume, close its earlier coils first.

    Args:
        store: Holds the checkpoint.
        run_id: Identifies the output directory.
        config: The line's settings.
        source_specs: What each camera reads.
        source: The name and the notice of the source.
        named_model_ids: The id of the model that the user named, or an empty string; then those
            of the products' models.
        progress: Is told if the run resumes.
    """
    live = source_specs[0].live
    previous = load_line_checkpoint(store, run_id)
    settings_json = dump_settings(config)
    # A checkpoint of an earlier release lacks newer keys, and its fingerprint covers its own text.
    if previous and _parse_settings(previous, config).model_dump() == config.model_dump():
        settings_json = previous.settings_json
    fingerprint = compute_fingerprint(settings_json, named_model_ids, source_specs)
    if previous and previous.fingerprint == fingerprint:
        tracker = CoilTracker(config, previous, source.name, live)
        if live:
            tracker.abandon_coils()
            return tracker
        starts = tracker.get_camera_starts()
        if all(
            can_resume_source(spec, starts[camera.name].cursor.position)
            for spec, camera in zip(source_specs, config.camera, strict=True)
        ):
            if previous.coils:
                progress.say("Carrying on from where the last run got to.")
            return tracker
    if previous:
        logger.info("run %s starts anew: its source, settings or model have changed", run_id)
        _abandon_attempt(store, run_id, previous, _parse_settings(previous, config), source)
    checkpoint = LineCheckpoint(fingerprint=fingerprint, settings_json=settings_json)
    return CoilTracker(config, checkpoint, source.name, live)


def dump_settings(config: LineConfig) -> str:
    """Return the JSON of the settings in `config` that a result can depend on."""
    return config.model_dump_json(exclude=_OPERATIONAL_KEYS)


def compute_fingerprint(
    settings_json: str, named_model_ids: Sequence[str], source_specs: Sequence[SourceSpec]
) -> str:
    """Return a hash of `settings_json`, `named_model_ids` and `source_specs`."""
    parts = [settings_json, *named_model_ids, *(spec.model_dump_json() for spec in source_specs)]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def _parse_settings(checkpoint: LineCheckpoint, config: LineConfig) -> LineConfig:
    """Return the settings of `checkpoint`, completed with the operational ones of `config`."""
    settings = json.loads(checkpoint.settings_json)
    topics = [settings["coils"]["id_topic"]]
    topics += [value for key, value in settings.get("plc", {}).items() if key.endswith("_topic")]
    if "mqtt" not in config.publisher_configs and any(topics):
        settings |= {"coils": {}, "plc": {}}
        if not settings["speed_m_per_min"]:
            settings["line_rate_hz"] = None
    return LineConfig.model_validate(settings | config.model_dump(include=_OPERATIONAL_KEYS))


def _abandon_attempt(
    store: Store,
    run_id: str,
    checkpoint: LineCheckpoint,
    config: LineConfig,
    source: SourceDescription,
) -> None:
    """Close the coils of `checkpoint`, under the `config` and the source that it had."""
    with store.read() as connection:
        details = load_attempt_details(connection, get_attempt_key(run_id, checkpoint.attempt_id))
    if details:
        source = SourceDescription(details["source"], details["notice"])
    tracker = CoilTracker(config, checkpoint, source.name, live=False)
    tracker.abandon_coils()
    ResultWriter(store, run_id, config, source).commit_writes(tracker.drain_writes())
