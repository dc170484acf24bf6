import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest

from gistbench import _downloads

FACTORIES = '''
import os, signal, time
import numpy as np
from sklearn.linear_model import LogisticRegression

def linear():
    return LogisticRegression()

class Faulty:
    """Sound on two classes; on more it does as told."""
    def __init__(self, fault):
        self.fault = fault
    def fit(self, X, y):
        self.n = len(set(y))
        if self.n > 2 and not os.path.exists("mended"):
            self.fault()
    def predict_proba(self, X):
        return np.full((len(X), self.n), 1 / self.n)

def raises():
    return Faulty(lambda: 1 / 0)
def exits():
    return Faulty(lambda: os._exit(3))
def segfaults():
    return Faulty(lambda: os.kill(os.getpid(), signal.SIGSEGV))
def is_killed():
    return Faulty(lambda: os.kill(os.getpid(), signal.SIGKILL))
def overflows():
    return Faulty(lambda: np.empty(2**58, np.uint8))
def hangs():
    return Faulty(lambda: time.sleep(600))

class Traced(LogisticRegression):
    """Leaves a file for each fit, and waits while there is one named `hold` and two fits are done."""
    def fit(self, X, y):
        while os.path.exists("hold") and len(os.listdir("fits")) >= 2:
            open(f"waiting-{os.getpid()}", "w").close()
            time.sleep(0.05)
        os.makedirs("fits", exist_ok=True)
        open(f"fits/{os.getpid()}-{time.time_ns()}", "w").write(os.environ["OMP_NUM_THREADS"])
        return super().fit(X, y)

def traced():
    return Traced()
'''


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    """Each test has its own working directory, with `own.py` in it, and its own cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GISTBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (tmp_path / "own.py").write_text(FACTORIES)


@pytest.fixture
def customers():
    """120 rows with a column of each kind, gaps, and a target that depends on two of them."""
    rng, n = np.random.default_rng(0), 120
    balance, city = rng.normal(1000, 3000, n).round(2), rng.choice(["Zürich", "New York", "Lyon"], n)
    table = pd.DataFrame(
        {
            "joined": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 600, n), "D"),
            "age": rng.integers(18, 80, n),
            "balance": np.where(rng.random(n) < 0.1, np.nan, balance),
            "city": np.where(rng.random(n) < 0.1, None, city),
            "active": rng.random(n) < 0.5,
            "churn": np.where(balance / 3000 + (city == "Lyon") + rng.normal(0, 0.5, n) > 0.6, "yes", "no"),
        }
    )
    table.to_csv("customers.csv", index=False)
    return table


@pytest.fixture(scope="session")
def write_checkpoint():
    """Saves a tiny network that has learned nothing, but responds to all of its input."""
    import torch

    from gistbench.models.architectures import build_network
    from gistbench.models.card import ModelCard
    from gistbench.models.checkpoint import save_checkpoint

    sizes = {"width": 16, "n_blocks": 1, "n_heads": 2, "n_registers": 2, "regression_parts": False}

    @torch.no_grad()
    def write(path, seed=0, arm=None):
        network, generator = build_network("tabswift", sizes), torch.Generator().manual_seed(seed)
        for matrix in (parameter for parameter in network.parameters() if parameter.ndim == 2):
            matrix.copy_(torch.randn(matrix.shape, generator=generator) / matrix.shape[1] ** 0.5)
        path.parent.mkdir(parents=True, exist_ok=True)
        save_checkpoint(path, network, ModelCard("tabswift", sizes, arm=arm, train_seed=0, recipe="test"))
        return path

    return write


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET(with_body=False)

    def do_GET(self, with_body=True):
        server, path = self.server, self.path.partition("?")[0]
        server.requests.append(path)
        fault = next((fault for part, fault in server.faults.items() if part in path), None)
        if fault == "stall" or (fault == "stall once" and server.requests.count(path) == 1):
            server.closing.wait(20)
            return
        status, body = (200, server.files[path]) if path in server.files else server.not_found
        self.send_response(503 if fault == "refuse" else status)
        body = b"Busy" if fault == "refuse" else body
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()
        if with_body:
            is_cut = fault == "cut" or (fault == "cut once" and server.requests.count(path) == 2)
            self.wfile.write(body[: len(body) // 2] if is_cut else body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    """Serves `files` on loopback. `faults` maps part of a path to "refuse", "stall[ once]" or "cut[ once]"."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.closing = f"http://127.0.0.1:{server.server_port}", threading.Event()
        server.files, server.faults, server.requests, server.not_found = {}, {}, [], (404, b"")
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        # The Hub's client would ask its default host about the caller, and send along a stored token.
        for setting in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_IMPLICIT_TOKEN"):
            monkeypatch.setattr(f"huggingface_hub.constants.{setting}", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(_downloads, "SILENCE_LIMIT_S", 5)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
