"""The example workflows. Snakemake really runs; of Nextflow, only the processes' scripts do."""

import os
import re
import subprocess
import textwrap
from pathlib import Path

from bhgen_cli.cli.main import ANALYSES
from tests.helpers import PROGRAM, ROOT

EXAMPLES = ROOT / "config_examples"
ENVIRONMENT = os.environ | {"PATH": f"{Path(PROGRAM).parent}{os.pathsep}{os.environ['PATH']}"}
PLOTS = {
    "ibri": "Variants along the top genes",
    "genepath": "Traces",
    "mixprior": "Manhattan plot",
    "pool-test": "QQ plot",
    "pool-design": "Power within the budget",
    "hlasso": "Effects and other parameters",
    "quantile-rank": "Rank against rank",
    "brsvd": "Manhattan plot",
}


def shell(script, folder):
    command = ["bash", "-euc", script]
    result = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, f"{script}\n{result.stderr[-3000:]}"


def test_snakemake_runs_all_eight_commands_to_their_reports(tmp_path):
    snakefile = EXAMPLES / "snakemake" / "Snakefile"
    shell(f"snakemake --snakefile '{snakefile}' --cores 2 --config shards=2", tmp_path)
    for command in ANALYSES:
        assert PLOTS[command] in (tmp_path / f"results/{command}.report.html").read_text()
    assert len(list(tmp_path.glob("results/shards/*-of-2.run.json"))) == 6


def run_process(module, folder, inputs=(), stage="", **variables):
    """Does what Nextflow would: stages the inputs, fills in the script, and collects the output."""
    source = (EXAMPLES / "nextflow/modules" / module.replace("-", "_") / "main.nf").read_text()
    values = {"task.cpus": "1", "task.process": module, "args": "", **variables}
    values["meta.command"] = values.get("command")

    def filled(template):
        return re.sub(r"\$\{([\w.]+)\}", lambda name: values[name[1]], template).replace("\\$", "$")

    (folder / stage).mkdir(parents=True)
    for path in inputs:
        (folder / stage / path.name).symlink_to(path)
    shell(textwrap.dedent(filled(source.split('"""')[1])), folder)
    assert "bhgen " in (folder / "versions.yml").read_text()
    patterns = re.findall(r'path\("([^"]+)"', source[source.index("output:") :])
    outputs = [[p for p in folder.glob(filled(glob)) if not p.is_symlink()] for glob in patterns]
    assert all(outputs)
    return outputs[-1]


def test_each_nextflow_script_runs_on_staged_files(tmp_path):
    for command in ANALYSES:
        work, toml = tmp_path / command, f"{command}.toml"
        study = run_process("simulate", work / "simulate", prefix=command, command=command)
        if command != "mixprior":
            assert run_process(command, work / "run", study, toml=toml, prefix="result")
            continue
        fit = run_process(command, work / "fit", study, toml=toml, prefix="f", args="--fit-only")
        shards = []
        for part in "12":
            args = f"--hyper f.hyper.json --shard {part}/2"
            shards += run_process(
                command, work / part, study + fit, toml=toml, prefix=part, args=args
            )
        merged = run_process("merge", work / "merge", shards, "shards", prefix="result")
        (page,) = run_process("report", work / "report", merged, "run", prefix="result")
        assert PLOTS[command] in page.read_text()
