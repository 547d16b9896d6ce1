"""Each way of installing the committed sources gives a working program, away from the checkout."""

import subprocess
import sys

import pytest

from bhgen_cli import __version__
from tests.helpers import ROOT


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
