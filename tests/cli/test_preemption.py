import signal
import subprocess
import time

import pytest

from tests.helpers import PROGRAM, run_bhgen


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("preemption") / "study"
    run_bhgen("simulate", "genepath", "--out", prefix)
    return prefix.with_suffix(".toml")


def start(config, folder, iterations):
    arguments = ["genepath", "--config", config, "--out", "r", "--iterations", str(iterations)]
    return subprocess.Popen([PROGRAM, *arguments], cwd=folder, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("number, status", [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_the_run_and_leaves_earlier_results(config, tmp_path, number, status):
    (tmp_path / "r.bf.tsv").write_text("earlier")
    with start(config, tmp_path, 10**8) as process:
        process.stderr.readline()
        process.send_signal(number)
        assert process.wait(timeout=60) == status
        assert "Traceback" not in process.stderr.read()
    assert [path.name for path in tmp_path.iterdir() if "checkpoint" not in path.name] == [
        "r.bf.tsv"
    ]
    assert (tmp_path / "r.bf.tsv").read_text() == "earlier"


def test_a_killed_run_resumes_to_the_same_tables(bhgen, config, tmp_path):
    with start(config, tmp_path, 20_000) as process:
        # Suspending the run lets its first save fall due, however fast the machine is.
        process.stderr.readline()
        while [path.name for path in tmp_path.glob("r.check*")] != ["r.checkpoint"]:
            assert process.poll() is None
            process.send_signal(signal.SIGSTOP)
            time.sleep(0.5)
            process.send_signal(signal.SIGCONT)
            time.sleep(0.05)
        process.kill()
    assert not list(tmp_path.glob("r.*.tsv"))
    arguments = ["genepath", "--config", config, "--iterations", 20_000]
    bhgen(*arguments, "--out", "r", "--resume", "--seed", 2, status=1)
    assert "Resuming" in bhgen(*arguments, "--out", "r", "--resume").stderr
    bhgen(*arguments, "--out", "whole")
    for name in ("variants", "genes", "bf", "parameters"):
        assert (tmp_path / f"r.{name}.tsv").read_text() == (
            tmp_path / f"whole.{name}.tsv"
        ).read_text()
    assert not (tmp_path / "r.checkpoint").exists()
