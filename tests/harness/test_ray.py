import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import cloudpickle
import pytest

from gistbench import load_predictions, load_results
from gistbench.harness.running import ray_executor
from gistbench.harness.running.executors import Terms
from gistbench.harness.running.ray_executor import RayExecutor

TWO = ("run", "--datasets", "wine,hepatitis", "--splits", 2)


@pytest.fixture
def ray(monkeypatch):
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
    submit = RayExecutor.submit

    def take_the_files_away_and_submit(*args, **named):
        for file in (checkpoint, Path("own.py"), Path("imported_by_own.py")):
            file.unlink(missing_ok=True)
        return submit(*args, **named)

    busy = []

    def kill_a_node_once_both_are_busy():
        deadline = time.monotonic() + 180
        while len(busy) < 2 and time.monotonic() < deadline:
            time.sleep(0.1)
            busy[:] = Path().glob("waiting-*")
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        Path("hold").unlink()

    monkeypatch.setattr(RayExecutor, "submit", take_the_files_away_and_submit)
    (killer := threading.Thread(target=kill_a_node_once_both_are_busy, daemon=True)).start()
    assert cli(*TWO, *models, "--ray", cluster.address)[0] == 1
    killer.join()
    assert len(busy) == 2
    columns = ["dataset", "fold", "method", "digest", "metric_error", "failure"]
    assert load_results()[columns].equals(load_results("local")[columns])
    assert load_results()["status"].value_counts().to_dict() == {"ok": 10, "failed": 2}


def test_a_quantitys_predictions_come_back_from_the_nodes(cli, cluster, customers):
    command = ("run", "customers.csv", "--target", "balance", "--splits", 1, "--model", "gist-petrel", "--members", 1)
    assert cli(*command, "--ray", cluster.address)[0] == 0
    rows, (result,) = load_predictions(), load_results().itertuples()
    assert ((rows["true"] - rows["prediction"]) ** 2).mean() ** 0.5 == pytest.approx(result.metric_error)
    assert rows["true"].between(rows["quantile_0.1"], rows["quantile_0.9"]).mean() == result.coverage


def test_a_dead_address_is_refused_at_once(cli, ray):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        status, _, err = cli(*TWO, "--model", "own.py:linear", "--ray", f"127.0.0.1:{unused.getsockname()[1]}")
    assert (status, "ray start --head" in err) == (2, True)


def test_a_missing_token_gets_a_short_message(ray, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        command = [sys.executable, "-m", "gistbench", *map(str, TWO), "--model=own.py:linear", "--ray", address]
        variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH")}
        variables |= {"RAY_AUTH_MODE": "token", "HOME": str(tmp_path)}
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert all(words in done.stderr for words in ("no authentication token", "ray get-auth-token --generate"))


def test_a_process_that_ray_reuses_takes_the_gpu_of_each_job(monkeypatch):
    job = cloudpickle.dumps(lambda root, device: (os.environ["CUDA_VISIBLE_DEVICES"], os.getpid()))
    monkeypatch.setattr(ray_executor, "_WARM", {})
    seen = []
    for gpu in "011":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpu)
        seen.append(ray_executor._run_on_node(job, {}, ("cuda", None, False))[0].open())
    ray_executor._WARM.popitem()[1].close()
    assert [gpu for gpu, _ in seen] == ["0", "1", "1"]
    assert seen[1] == seen[2]


def test_jobs_on_a_gpu_share_it_and_find_their_worker_warm(cluster, tmp_path):
    cluster.add_node(node_ip_address="127.0.0.1", num_cpus=3, num_gpus=1)

    def job(root, device):
        return device, os.environ["CUDA_VISIBLE_DEVICES"], os.getpid()

    job.reads = ()
    with closing(RayExecutor(Terms(tmp_path, trains=True), cluster.address)) as executor:
        assert executor.capacity == 4
        seen = [executor.submit(job).result() for _ in range(4)]
    assert {each[:2] for each in seen} == {("cuda", "0")}
    assert len(set(seen)) < len(seen)


def test_an_experiment_carries_its_runs_to_the_nodes_and_back(cli, cluster):
    Path("blobs.py").write_text(Path(__file__).parents[2].joinpath("examples", "own_generator.py").read_text())
    settings = ("steps=3", "min_rows=40", "max_rows=40", "max_features=4", "groups_per_step=1")
    network = Path(__file__).parents[2] / "examples" / "own_network.py"
    flags = [f"--arch={network}:Neighbours", *(f"--set={each}" for each in settings), "--seeds=1", "--milestones=1"]
    flags += ["--suite=starter", "--out=out", "--jobs=1", "--ray", cluster.address]
    status, _, log = cli("experiment", "blobs=blobs.py:blobs", "--vary=arm.gaps=0,0.5", *flags)
    assert status == 0, log
    assert load_results("out/results").groupby(["step", "recipe"]).size().tolist() == [15] * 6
    assert len(list(Path("out").glob("runs/*/final/*.safetensors"))) == 2
