import logging
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_info

# Workers share the cores, where OpenMP's idle threads would spin in each other's way. It is read as torch loads.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Ray reads these on import, which any test of TabArena may bring about. The first keeps it on loopback.
os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_AUTH_MODE="token",
    RAY_AUTH_TOKEN="of-these-tests",
)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_terminal_summary(terminalreporter, config):
    """List the tests that skipped, as `pytest @FILE` reads them, for a run with the optional packages."""
    if hasattr(config, "cache"):
        skipped = sorted({report.nodeid for report in terminalreporter.stats.get("skipped", [])})
        (config.cache.mkdir("skipped") / "tests").write_text("".join(f"{test}\n" for test in skipped))


@pytest.fixture(scope="session")
def shared_data():
    """Real benchmark tables and published results, which are kept outside the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("../shared/data is absent")
    return SHARED_DATA


@pytest.fixture(scope="session")
def rounds_as_released():
    """Whether this machine rounds like the one that drew the stored tasks, and so draws the very same ones.

    That one had numpy's AVX-512 routines and OpenBLAS's Haswell kernels, which Zen shares.
    """
    instructions = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    kernels = {pool.get("architecture") for pool in threadpool_info() if pool["user_api"] == "blas"}
    return "X86_V4" in instructions and kernels in ({"Haswell"}, {"Zen"})


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["GISTBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cli(capsys):
    """Run a command in this process; returns its exit status, standard output and standard error."""
    from gistbench.cli.main import main

    def run(*argv):
        try:
            status = main([str(word) for word in argv])
        except SystemExit as stop:
            status = stop.code
        return (status, *capsys.readouterr())

    yield run
    # They write to this test's captured stream, which is about to close.
    for package in ("gistbench", "prior", "training", "analysis"):
        logging.getLogger(package).handlers.clear()
