import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

# Workers share the cores, where OpenMP's idle threads would spin in each other's way. It is read as torch loads.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """Real benchmark tables and published results, which are kept outside the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("../shared/data is absent")
    return SHARED_DATA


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
