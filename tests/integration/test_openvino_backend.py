import weakref
from pathlib import Path

import numpy as np
import pytest
from support.common import make_strip_image
from support.servers import wait_until

from millsight.core.errors import BundleError
from millsight.core.parallel import ordered_map
from millsight.runtime.backends.openvino import OpenVinoSession
from millsight.runtime.bundle import Bundle

BATCH = np.stack([make_strip_image(seed, 96, 96, "hole")[0] for seed in range(3)])[..., None]


@pytest.fixture(scope="module")
def session(starter):
    graph = starter.bundle.parts[starter.bundle.manifest.steps[0].graph]
    return OpenVinoSession(graph, static_shape_call_count=6)


def test_session_frequent_shape_gets_static_graph_with_same_outputs(session):
    dynamic_outputs = session(BATCH)
    list(ordered_map(session, [BATCH] * 8))
    session._static_pools[BATCH.shape].result()
    assert all(map(np.array_equal, dynamic_outputs, session(BATCH)))
    assert len(session(BATCH[:1])[0]) == 1


def test_start_inference_several_pending_batches_keep_their_own_outputs(session):
    batches = [BATCH[:2], BATCH[1:]]
    pending = [session.start_inference(batch) for batch in batches]
    outputs = [wait_for_outputs() for wait_for_outputs in pending]
    for batch, actual in zip(batches, outputs, strict=True):
        assert all(map(np.array_equal, actual, session(batch)))


def test_session_invalid_graph_raises_bundle_error():
    with pytest.raises(BundleError, match="cannot load"):
        OpenVinoSession(b"not a graph")(BATCH)


def test_session_static_graph_that_rounds_differently_does_not_change_outputs():
    """OpenVINO fuses this fuzzy-yolo graph differently at a static shape."""
    bundle = Bundle.open(Path(__file__).parents[1] / "fixtures/release_1/bundles/detect_classify")
    session = OpenVinoSession(bundle.parts[bundle.manifest.steps[0].graph], 2)
    expected = session(BATCH)
    session(BATCH)
    session._static_pools[BATCH.shape].result()
    for actual_output, expected_output in zip(session(BATCH), expected, strict=True):
        assert np.allclose(actual_output, expected_output, 1e-4, 1e-4)


def test_without_specialization_frequent_shape_gets_no_static_graph(session):
    batch = BATCH[:, :64]
    list(map(session.without_specialization(), [batch] * 8))
    assert batch.shape not in session._static_pools


def test_sessions_of_one_graph_share_its_compilation_until_all_are_freed(session):
    bundle = Bundle.open(Path(__file__).parents[1] / "fixtures/release_1/bundles/detect_classify")
    graph = bundle.parts[bundle.manifest.steps[0].graph]
    sessions = [OpenVinoSession(graph, kernel_cache_size=7) for _ in range(2)]
    assert sessions[0]._dynamic_pool is sessions[1]._dynamic_pool is not session._dynamic_pool
    pool = weakref.ref(sessions[0]._dynamic_pool.result())
    del sessions
    wait_until(lambda: pool() is None)
