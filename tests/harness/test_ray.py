import socket
import threading
import time
from pathlib import Path

import pytest

from gistbench import load_results
from gistbench.harness.data.suites.starter import STARTER
from gistbench.harness.methods.method import Options
from gistbench.harness.methods.names import resolve_method
from gistbench.harness.running import ray_pool
from gistbench.harness.running.evaluation import Assignment
from gistbench.harness.running.ray_pool import RayPool

TWO = ("run", "--datasets", "wine,hepatitis", "--splits", 2)


@pytest.fixture
def ray(monkeypatch):
    # Ray reads these on import. The first keeps it on loopback.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    ray = pytest.importorskip("ray")
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)
    return ray


@pytest.fixture
def cluster(ray, monkeypatch):
    """Two nodes of one CPU each."""
    from ray.cluster_utils import Cluster

    # The head's API server asks cloud providers' metadata services where it runs, even with usage statistics off.
    monkeypatch.setattr(ray._private.node.Node, "start_api_server", lambda *args, **options: None)
    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 3}
    cluster = Cluster()
    try:
        cluster.add_node(node_ip_address="127.0.0.1", no_monitor=True, _system_config=quick)
        cluster.add_node(node_ip_address="127.0.0.1")
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


def test_a_run_outlives_a_node_and_needs_no_shared_file(cli, cluster, write_checkpoint, monkeypatch):
    checkpoint = write_checkpoint(Path("tiny.safetensors"))
    Path("own.py").rename("imported_by_own.py")
    Path("own.py").write_text("from imported_by_own import exits, traced")
    models = ("--model", "own.py:traced", "--model", "own.py:exits", "--model", checkpoint, "--members", 1)
    assert cli(*TWO, *models, "--results", "local")[0] == 1
    for file in list(Path("fits").iterdir())[1:]:
        file.unlink()
    Path("hold").touch()
    connect = RayPool.__init__

    def connect_and_take_the_files_away(*args):
        connect(*args)
        checkpoint.unlink()
        Path("own.py").unlink()
        Path("imported_by_own.py").unlink()

    busy = []

    def kill_a_node_once_both_are_busy():
        deadline = time.monotonic() + 180
        while len(busy) < 2 and time.monotonic() < deadline:
            time.sleep(0.1)
            busy[:] = Path().glob("waiting-*")
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        Path("hold").unlink()

    monkeypatch.setattr(RayPool, "__init__", connect_and_take_the_files_away)
    (killer := threading.Thread(target=kill_a_node_once_both_are_busy, daemon=True)).start()
    assert cli(*TWO, *models, "--ray", cluster.address)[0] == 1
    killer.join()
    assert len(busy) == 2
    columns = ["dataset", "fold", "method", "digest", "metric_error", "failure"]
    assert load_results()[columns].equals(load_results("local")[columns])
    assert load_results()["status"].value_counts().to_dict() == {"ok": 10, "failed": 2}


def test_a_dead_address_is_refused_at_once(cli, ray):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        status, _, err = cli(*TWO, "--model", "own.py:linear", "--ray", f"127.0.0.1:{unused.getsockname()[1]}")
    assert (status, "ray start --head" in err) == (2, True)


def test_a_process_that_ray_reuses_takes_the_gpu_of_each_task(monkeypatch):
    Path("gpu.py").write_text(
        "import os\nclass Tells:\n def predict_proba(self, X): pass\n"
        " def fit(self, X, y): raise SystemExit(os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    method, dataset = resolve_method("gpu.py:Tells", Options()), STARTER.obtain("wine")
    monkeypatch.setattr(ray_pool, "_WARM", {})
    seen = []
    for gpu in "011":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpu)
        result = ray_pool._run_on_node(method, dataset, Assignment.of(dataset, 0, STARTER.scoring), None)
        seen.append((result.outcome.failure, *ray_pool._WARM.values()))
    seen[-1][1].close()
    assert [failure for failure, _ in seen] == ["SystemExit: 0", "SystemExit: 1", "SystemExit: 1"]
    assert seen[1][1] is seen[2][1]


def test_an_experiment_carries_its_runs_to_the_nodes_and_back(cli, cluster):
    Path("blobs.py").write_text(Path(__file__).parents[2].joinpath("examples", "own_generator.py").read_text())
    settings = ("steps=3", "min_rows=40", "max_rows=40", "max_features=4", "groups_per_step=1")
    network = Path(__file__).parents[2] / "examples" / "own_network.py"
    flags = [f"--arch={network}:Neighbours", *(f"--set={each}" for each in settings), "--seeds=1", "--milestones=1"]
    flags += ["--suite=starter", "--out=out", "--jobs=1", "--ray", cluster.address]
    status, _, log = cli("experiment", "blobs=blobs.py:blobs", "--vary=arm.gaps=0,0.5", *flags)
    assert status == 0, log
    assert load_results("out/results").groupby(["step", "recipe"]).size().tolist() == [15] * 4
    assert len(list(Path("out").glob("runs/*/final/*.safetensors"))) == 2
