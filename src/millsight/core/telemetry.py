"""Keeps OpenVINO and NNCF from reporting usage. Call before importing either."""

import sys


def block_telemetry() -> None:
    """Make the telemetry package unimportable, so that both libraries use their no-op stubs."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
