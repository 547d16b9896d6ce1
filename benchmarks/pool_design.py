"""pool-design on the paper's example."""

from benchmarks.harness import Row, bhgen

HIPOD_SECONDS = 24  # a stated baseline: hiPOD is not run here


def rows(work, quick):
    bhgen("simulate", "pool-design", "--out", work / "plan")
    search = "pool-design", "--config", work / "plan.toml"
    ours = bhgen(*search)
    ratio, met = HIPOD_SECONDS / ours.cpu, ours.cpu < 2
    yield Row("The paper's search", ours, "hiPOD (stated, not run)", ratio, "under 2 s", met)
    yield Row("The same, `--objective discovery`", bhgen(*search, "--objective", "discovery"))
    if not quick:
        yield Row("The same, `--simulate 1000`", bhgen(*search, "--simulate", 1000))
