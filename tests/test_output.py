"""A command writes all of its output, or it fails."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

resource = pytest.importorskip("resource")
RESULTS = Path(__file__).parents[1] / "docs" / "results" / "baselines.parquet"
REPORT = ["report", "--results", RESULTS, "--table", "splits", "--format", "csv"]


def on_a_full_disk(folder, *arguments, unbuffered=""):
    """No file can grow past 200 bytes."""
    with (folder / "printed").open("wb") as printed:
        return subprocess.run(
            [sys.executable, "-B", "-m", "gistbench", *arguments],
            stdout=printed,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)),
            check=False,
        )


@pytest.mark.parametrize(("arguments", "unbuffered"), [(REPORT, "1"), (["--help"], "1"), (["--help"], "")])
def test_output_that_is_cut_short_is_an_error(tmp_path, arguments, unbuffered):
    finished = on_a_full_disk(tmp_path, *arguments, unbuffered=unbuffered)
    assert finished.returncode == 2
    assert finished.stderr.endswith("File too large\n")


def test_a_file_that_cannot_be_written_whole_keeps_its_content(tmp_path):
    (output := tmp_path / "out.csv").write_text("earlier")
    assert on_a_full_disk(tmp_path, *REPORT, "--output", output).returncode == 2
    assert output.read_text() == "earlier"


def test_a_link_or_a_pipe_is_written_through(cli, tmp_path):
    (link := tmp_path / "link.csv").symlink_to(tmp_path / "real.csv")
    os.mkfifo(pipe := tmp_path / "pipe.csv")
    short = ["report", "--results", RESULTS, "--table", "leaderboard"]
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert cli(*short, "--output", link)[0] == cli(*short, "--output", pipe)[0] == 0
        assert reader.read() == (tmp_path / "real.csv").read_text() == cli(*short, "--format", "csv")[1]


def test_a_file_that_the_users_code_leaves_open_is_written(tmp_path):
    (tmp_path / "own.py").write_text(
        "from sklearn.dummy import DummyClassifier\n"
        f"class Model(DummyClassifier):\n    log = open({str(tmp_path / 'log')!r}, 'w')\n    log.write('loaded')"
    )
    flags = ["--datasets=wine", f"--model={tmp_path}/own.py:Model", f"--results={tmp_path}/results", "--dry-run"]
    subprocess.run([sys.executable, "-m", "gistbench", "run", *flags], check=True)
    assert (tmp_path / "log").read_text() == "loaded"
