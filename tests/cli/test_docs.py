"""The commands that the docs, the help and the example configs show do work."""

import re
import shutil

import pytest

from bhgen_cli.cli.main import ANALYSES
from tests.cli.test_pipelines import EXAMPLES, shell
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SCRIPTS = {
    page.name: "".join(blocks)
    for page in PAGES
    if (blocks := re.findall(r"```sh\n(bhgen .*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("page", SCRIPTS)
def test_worked_examples_run(page, tmp_path):
    shell(SCRIPTS[page], tmp_path)
    assert list(tmp_path.rglob("*.run.json"))


@pytest.mark.parametrize("command", ANALYSES)
def test_example_config_and_example_in_help_run(bhgen, command, tmp_path):
    assert f"{command}.md" in SCRIPTS
    shutil.copy(EXAMPLES / f"{command}.toml", tmp_path)
    bhgen("simulate", command, "--out", f"sim/{command}")
    bhgen(command, "--config", f"{command}.toml", "--dry-run")
    example = re.search(r"Example:(.*?)╭", bhgen(command, "--help").stdout, re.DOTALL)[1]
    shell(" ".join(example.split()), tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
