import os
import time
from collections import deque
from concurrent.futures import BrokenExecutor
from contextlib import closing

import pytest

from gistbench.experiment import crews
from gistbench.experiment.crews import LocalCrew, as_finished


def test_a_death_costs_one_job_and_the_deadline_ends_the_rest(tmp_path):
    with closing(LocalCrew(tmp_path, 1, "cpu")) as crew:
        assert isinstance(crew.submit(lambda *_: os._exit(1)).exception(), BrokenExecutor)
        worker = crew.submit(lambda *_: os.getpid()).result()
        assert list(as_finished(deque([lambda *_: time.sleep(3600)]), crew, time.monotonic() + 0.2)) == []
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


def test_workers_take_the_gpus_in_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(crews, "visible_gpus", lambda device: ["3", "5"])
    monkeypatch.setattr(crews, "resolve_device", lambda device: "cuda:0")
    monkeypatch.setattr(crews.joblib, "cpu_count", lambda **_: 64)
    assert LocalCrew(tmp_path, None, "auto").capacity == 8

    def seen(root, device):
        (root / os.environ["CUDA_VISIBLE_DEVICES"]).touch()
        while len(list(root.glob("[35]"))) < 2:
            time.sleep(0.01)

    with closing(LocalCrew(tmp_path, 2, "auto")) as crew:
        assert [done.exception() for _, done in as_finished(deque([seen] * 2), crew, time.monotonic() + 60)] == [
            None
        ] * 2
