import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
from support.common import make_strip_image, read_result_records, save_image, write_text_file
from support.servers import find_free_port, wait_until

import millsight
from millsight.api.ray_executor import inspect_on_ray

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")
CLUSTER_PROGRAM = """
from ray.cluster_utils import Cluster

small = dict(object_store_memory=10**8, include_dashboard=False, include_log_monitor=False)
cluster = Cluster(initialize_head=True, head_node_args=dict(num_cpus=0, no_monitor=True, **small))
nodes = [cluster.add_node(num_cpus=1, **small) for _ in range(2)]
ids = [node.all_processes["raylet"][0].process.pid for node in nodes]
print("ready", cluster.address, *ids, flush=True)
input()
"""


def kill_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


@pytest.fixture
def cluster():
    """A head without a CPU and two worker nodes, all on loopback."""
    # Ray's socket files need a short path.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Without this file the head asks cloud metadata services where it runs, statistics or not.
        write_text_file(Path(home, "ray_bootstrap_config.yaml"), "{}")
        environment = os.environ | {
            "HOME": home,
            "USERPROFILE": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps every address on loopback.
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "500",
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with psutil.Popen(
            [sys.executable, "-c", CLUSTER_PROGRAM], env=environment, **pipes
        ) as owner:
            try:
                ready_line = next(line for line in owner.stdout if line.startswith("ready"))
                _, address, *process_ids = ready_line.split()
                yield address, environment, [psutil.Process(int(pid)) for pid in process_ids]
            finally:
                kill_process_tree(owner)


def is_inspecting(node):
    with suppress(psutil.NoSuchProcess):
        titles = ["".join(child.cmdline()[:1]) for child in node.children(recursive=True)]
        return any("_inspect_on_worker" in title for title in titles)
    return False


@pytest.mark.slow
def test_inspect_on_ray_dying_worker_still_gives_the_local_records(cluster, photos, tmp_path):
    address, environment, nodes = cluster
    for seed in range(80):
        pixels, _ = make_strip_image(seed, defect=("hole", "line")[seed % 2])
        save_image(pixels, photos / "archive" / f"{seed}.jpg")
    write_text_file(photos / "archive" / "7.png", "not an image")
    paths = [photos, tmp_path / "missing.png"]
    model = millsight.load(harmless=["hole"])
    millsight.inspect(paths, tmp_path / "local", model=model, min_score=0.2, report=False)

    command = [sys.executable, "-m", "millsight", "inspect", *paths, "--out", tmp_path / "remote"]
    command += ["--ray", address, "--min-score", "0.2", "--harmless", "hole", "--no-report"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as driver:

        def find_busy_node():
            assert driver.poll() is None, driver.stderr.read()
            return next(filter(is_inspecting, nodes), None)

        kill_process_tree(wait_until(find_busy_node, timeout=200))
        stderr = driver.communicate(timeout=200)[1]
    assert driver.returncode == 1, stderr  # For the two files that are not images.
    assert len(read_result_records(tmp_path / "remote")) == 85
    assert read_result_records(tmp_path / "remote") == read_result_records(tmp_path / "local")


def test_inspect_on_ray_closed_port_is_refused_at_once(starter):
    with pytest.raises(millsight.ConfigError, match="no Ray cluster answers at 127.0.0.1"):
        inspect_on_ray(f"127.0.0.1:{find_free_port()}", starter, [])


def test_inspect_on_ray_address_without_port_names_the_format(starter):
    with pytest.raises(millsight.ConfigError, match="HOST:PORT"):
        inspect_on_ray("auto", starter, [])
