import json
import shutil

import pytest

from tests.helpers import run_bhgen

SHARDABLE = {"mixprior": [], "pool-test": [], "ibri": ["--scan"]}


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    """For a command, the folder of one whole run and three shards, and their arguments."""
    made = {}

    def sharded(command):
        if command not in made:
            folder = tmp_path_factory.mktemp(command)
            run_bhgen("simulate", command, "--out", "s", cwd=folder)
            arguments = [command, "--config", folder / "s.toml", *SHARDABLE[command]]
            run_bhgen(*arguments, "--out", "whole", cwd=folder)
            run_bhgen(*arguments, "--fit-only", "--out", "fit", cwd=folder)
            arguments += ["--hyper", folder / "fit.hyper.json"]
            for index in (1, 2, 3):
                run_bhgen(*arguments, "--shard", f"{index}/3", "--out", index, cwd=folder)
            made[command] = folder, arguments
        return made[command]

    return sharded


@pytest.mark.parametrize("command", SHARDABLE)
def test_merged_shards_equal_one_run(bhgen, sharded, tmp_path, command):
    folder, _ = sharded(command)
    bhgen("merge", folder / "3", folder / "1.run.json", folder / "2", "--out", "merged")
    whole = json.loads((folder / "whole.run.json").read_text())
    merged = json.loads((tmp_path / "merged.run.json").read_text())
    assert merged["outputs"] == whole["outputs"]
    for suffix in whole["outputs"]:
        assert (tmp_path / f"merged.{suffix}").read_text() == (
            folder / f"whole.{suffix}"
        ).read_text()
    for key in ("summary", "top", "counts", "warnings"):
        assert merged[key] == whole[key]


def test_a_shard_without_the_fit_is_told_the_command(bhgen, sharded):
    arguments = sharded("mixprior")[1][:-2]
    message = bhgen(*arguments, "--shard", "1/3", "--out", "r", status=2).stderr
    assert "s.toml --fit-only --out fit" in message


@pytest.mark.parametrize(
    "names, message", [("1 3", "missing: 2/3"), ("1 2 2 3", "repeated"), ("whole", "not a shard")]
)
def test_merge_refuses_a_wrong_set(bhgen, sharded, tmp_path, names, message):
    prefixes = [sharded("mixprior")[0] / name for name in names.split()]
    assert message in bhgen("merge", *prefixes, "--out", "m", status=1).stderr
    assert not list(tmp_path.iterdir())


def test_merge_refuses_shards_of_other_options_or_inputs_or_damaged(bhgen, sharded, tmp_path):
    folder, arguments = sharded("mixprior")

    def merge(status):
        return bhgen("merge", folder / "1", folder / "2", "3", "--out", "m", status=status).stderr

    third = [*arguments, "--shard", "3/3", "--out", "3"]
    bhgen(*third, "--min-maf", 0.1)
    assert "different options (--min-maf" in merge(1)

    lines = (folder / "s.pheno.tsv").read_text().splitlines(keepends=True)
    (tmp_path / "moved.tsv").write_text("".join(lines[:-1]))
    bhgen(*third, "--pheno", "moved.tsv")
    assert "different inputs" in merge(1)

    shutil.copy(folder / "s.pheno.tsv", tmp_path / "moved.tsv")
    bhgen(*third, "--pheno", "moved.tsv")
    merge(0)
    (tmp_path / "3.variants.arrow").write_bytes(b"cut")
    assert "truncated" in merge(1)
