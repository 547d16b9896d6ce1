"""Each way of installing the committed sources gives a working program, away from the checkout."""

import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from bhgen_cli import __version__
from bhgen_cli.cli.main import ANALYSES
from tests.helpers import PROGRAM, ROOT


def run(*command, **settings):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, **settings).stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    clone = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", ROOT, clone)
    run(sys.executable, "-m", "build", clone)
    (wheel,), (sdist,) = clone.glob("dist/*.whl"), clone.glob("dist/*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_installed_program_analyses_a_study(sources, source, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    run(tmp_path / "env/bin/pip", "install", "--quiet", "--no-compile", sources[source])
    bhgen = tmp_path / "env/bin/bhgen"
    assert run(bhgen, "--version") == f"bhgen {__version__}\n"
    run(bhgen, "simulate", "ibri", "--out", "s", cwd=tmp_path)
    run(bhgen, "ibri", "--config", "s.toml", "--out", "r", "--report", cwd=tmp_path)
    assert "Strongest genes" in (tmp_path / "r.report.html").read_text()


@pytest.mark.skipif(not shutil.which("objdump"), reason="needs binutils")
def test_the_wheel_uses_wide_vectors_in_hot_loops_and_nowhere_else(sources, tmp_path):
    zipfile.ZipFile(sources["wheel"]).extractall(tmp_path)
    hot = 0
    for kernel in tmp_path.rglob("*.so"):
        functions = re.split(r"\n(?=[0-9a-f]+ <)", run("objdump", "-d", kernel))
        wide = [code.split("\n")[0] for code in functions if re.search("%[yz]mm", code)]
        assert [name for name in wide if not re.search("avx2|avx512f", name)] == []
        hot += len(wide)
    assert hot > 50


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
@pytest.mark.parametrize("command", ANALYSES)
def test_a_processor_without_avx_runs_each_command(command, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)  # it would override the detection
    run(PROGRAM, "simulate", command, "--out", "s", cwd=tmp_path)
    old = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-m", "bhgen_cli"]
    assert "Wrote:" in run(*old, command, "--config", "s.toml", "--out", "r", cwd=tmp_path)
