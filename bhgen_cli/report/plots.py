"""The plots. Each function yields nothing when the run's tables lack what it would show."""

import base64
import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from bhgen_cli.arrays import Array, Floats, Ints
from bhgen_cli.report.tables import Frame, RunTables

_BLUE, _PALE, _RED, _GREY = "#1f4e8c", "#7fa6d6", "#c0392b", "#8a8f98"
_STYLE: Any = {
    "text.parse_math": False,  # a gene named $x$ is text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
}
_WIDE, _HALF = (9.6, 3.0), (4.7, 3.8)
_MOST_ROWS = 40
_VARIANT_COLUMNS = [
    *("chromosome", "base_pair_location", "neg_log_10_p_value", "log10_bf"),
    *("gene", "pp_risk", "pp_protective", "rank", "rank_by_p"),
]


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    png_base64: str
    wide: bool


def _finished(figure: Figure, title: str, caption: str) -> Plot:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130, metadata={"Software": None})
    wide = figure.get_figwidth() > _HALF[0]
    return Plot(title, caption, base64.b64encode(image.getvalue()).decode(), wide)


def _short(label: object) -> str:
    return str(label) if len(str(label)) <= 32 else f"{str(label)[:31]}…"


def _visible(x: Array, y: Array) -> Ints:
    """One point for each cell of a fine grid, so that ten million draw as fast as ten thousand."""
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if not len(rows):
        return rows
    column, line = (
        ((v - v.min()) * ((cells - 1) / (np.ptp(v) or 1))).astype(np.int64)
        for v, cells in ((x[rows], 1000), (y[rows], 300))
    )
    grid = np.full((1000, 300), -1)
    grid[column, line] = rows
    visible: Ints = np.sort(grid[grid >= 0])
    return visible


def _genome_axis(variants: Frame) -> tuple[Floats, Array, dict[str, float]]:
    """Each variant's place with chromosomes end to end, its chromosome's rank, and the centres."""
    position = variants.base_pair_location
    if position.isna().mean() > 0.5:
        return np.arange(len(variants), dtype=float), np.zeros(len(variants)), {}
    spans = position.groupby(variants.chromosome, observed=True, sort=False).agg(["min", "max"])
    width = (spans["max"] - spans["min"]).fillna(0)
    width += 1 + width.sum() * 0.004
    start = width.cumsum() - width
    rank = spans.index.get_indexer(variants.chromosome)
    place = position.to_numpy(float) + (start - spans["min"]).to_numpy()[rank]
    return place, rank, (start + width / 2)[width > width.sum() / 90].to_dict()


def _manhattan(variants: Frame) -> Iterator[Plot]:
    measures = {"log10_bf": "log10 Bayes factor", "neg_log_10_p_value": "−log10 p"}
    shown = [name for name in measures if name in variants and variants[name].notna().any()]
    if not shown:
        return
    place, rank, centres = _genome_axis(variants)
    figure = Figure(figsize=(_WIDE[0], 0.6 + 2.1 * len(shown)))
    panels = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    for axes, name in zip(panels, shown, strict=True):
        values = variants[name].to_numpy(float)
        rows = _visible(place, values)
        colours = np.array([mpl.colors.to_rgb(_BLUE), mpl.colors.to_rgb(_PALE)])
        axes.scatter(place[rows], values[rows], s=9, c=colours[rank[rows].astype(int) % 2], lw=0)
        axes.axhline(np.log10(20 if name == "log10_bf" else 2e7), color=_RED, lw=0.7, ls="--")
        axes.set_ylabel(measures[name])
    if centres:
        panels[-1].set_xticks(list(centres.values()), [_short(name) for name in centres])
    panels[-1].set_xlabel("Chromosome" if centres else "Variant, in input order")
    lines = "a Bayes factor of 20" + " and p = 5 × 10⁻⁸" * ("neg_log_10_p_value" in shown)
    yield _finished(figure, "Manhattan plot", f"Each point is a variant. Dashes mark {lines}.")


def _quantile_quantile(variants: Frame) -> Iterator[Plot]:
    if "neg_log_10_p_value" not in variants or variants.neg_log_10_p_value.isna().all():
        return
    observed = np.sort(variants.neg_log_10_p_value.dropna().to_numpy(float))[::-1]
    expected = -np.log10((np.arange(len(observed)) + 0.5) / len(observed))
    rows = _visible(expected, observed)
    figure = Figure(figsize=_HALF)
    axes = figure.subplots()
    axes.plot([0, expected[0]], [0, expected[0]], color=_RED, lw=0.7)
    axes.scatter(expected[rows], observed[rows], s=9, color=_BLUE, lw=0)
    axes.set(xlabel="Expected −log10 p", ylabel="Observed −log10 p")
    yield _finished(figure, "QQ plot", "With no association and no bias, points follow the line.")


def _top_genes(genes: Frame, variants: Frame) -> Iterator[Plot]:
    if "log10_bf" not in genes or genes.log10_bf.isna().all():
        return
    best = genes.nlargest(20, "log10_bf")
    figure = Figure(figsize=_HALF)
    axes = figure.subplots()
    axes.barh(range(len(best)), best.log10_bf, color=_BLUE, height=0.7)
    axes.set_yticks(range(len(best)), [_short(gene) for gene in best.gene])
    axes.axvline(np.log10(20), color=_RED, lw=0.7, ls="--")
    axes.set(xlabel="log10 Bayes factor", ylim=(max(len(best), 6) - 0.5, -0.7))
    yield _finished(figure, "Strongest genes", "Dashes mark strong evidence: a Bayes factor of 20.")
    if "pp_risk" in variants and "gene" in variants:
        yield _along_genes(best.gene[:3].tolist(), variants)


def _along_genes(names: list[str], variants: Frame) -> Plot:
    figure = Figure(figsize=_HALF)
    for axes, name in zip(figure.subplots(len(names), squeeze=False)[:, 0], names, strict=True):
        inside = variants[variants.gene == name]
        for height, colour in ((inside.pp_risk, _RED), (-inside.pp_protective, _BLUE)):
            axes.vlines(inside.base_pair_location, 0, height, color=colour, lw=1.8)
        axes.axhline(0, color=_GREY, lw=0.6)
        axes.set_yticks([-1, 0, 1], ["protective", "0", "risk"])
        axes.set_title(_short(name), loc="left", fontsize=9)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.locator_params("x", nbins=4)
    caption = "Each variant's probability of adding risk (up) or protecting (down), by position."
    return _finished(figure, "Variants along the top genes", caption)


def _rank_against_rank(variants: Frame) -> Iterator[Plot]:
    if "rank_by_p" not in variants:
        return
    before, after = (np.log10(variants[name].to_numpy(float)) for name in ("rank_by_p", "rank"))
    rows = _visible(before, after)
    figure = Figure(figsize=_HALF)
    axes = figure.subplots()
    axes.scatter(before[rows], after[rows], s=8, color=_BLUE, lw=0)
    axes.axline((0, 0), slope=1, color=_RED, lw=0.7)
    for axis in (axes.xaxis, axes.yaxis):
        powers = range(int(np.nanmax(before)) + 1)
        axis.set_ticks(list(powers), [f"{10**power:,}" for power in powers])
    axes.set(xlabel="Rank by p-value", ylabel="Rank with annotations")
    yield _finished(
        figure, "Rank against rank", "Annotations promoted the variants below the line."
    )


def _effects(parameters: Frame) -> Iterator[Plot]:
    if "ci_lower" not in parameters or parameters.ci_lower.isna().all():
        return
    known = parameters.dropna(subset="ci_lower")
    shown = known.loc[
        (known.post_mean / known.post_sd).abs().nlargest(_MOST_ROWS).index
    ].sort_index()
    figure = Figure(figsize=(_HALF[0], max(2.0, 0.7 + 0.19 * len(shown))))
    axes = figure.subplots()
    axes.axvline(0, color=_GREY, lw=0.6)
    axes.hlines(range(len(shown)), shown.ci_lower, shown.ci_upper, color=_PALE, lw=2)
    axes.plot(shown.post_mean, range(len(shown)), "o", color=_BLUE, ms=4)
    axes.set_yticks(range(len(shown)), [_short(name) for name in shown.parameter])
    axes.set_ylim(len(shown) - 0.5, -0.5)
    which = f" The {_MOST_ROWS} clearest of {len(known)}." if len(known) > _MOST_ROWS else ""
    caption = f"Posterior means and 95% intervals.{which}"
    yield _finished(figure, "Effects and other parameters", caption)


def _power_contour(grid: Frame, designs: Frame) -> Iterator[Plot]:
    if grid.empty:
        return
    figure = Figure(figsize=(_WIDE[0], 4.2))
    axes = figure.subplots()
    x, y = np.log10(grid.n_pools), np.log10(grid.pool_size)
    if np.linalg.matrix_rank(np.column_stack([x - x.mean(), y - y.mean()])) == 2:
        shading: Any = axes.tricontourf(x, y, grid.power, levels=12, cmap="Blues")
    else:
        shading = axes.scatter(x, y, c=grid.power, cmap="Blues", edgecolors=_GREY)
    figure.colorbar(shading, label="Power")
    best = designs[designs.design == "pooled"][:1]
    axes.plot(np.log10(best.n_pools), np.log10(best.pool_size), "*", c=_RED, ms=14, clip_on=False)
    for axis, values in ((axes.xaxis, grid.n_pools), (axes.yaxis, grid.pool_size)):
        ticks = np.unique(np.rint(np.geomspace(values.min(), values.max(), 7)))
        axis.set_ticks(np.log10(ticks), [f"{tick:,.0f}" for tick in ticks])
    axes.set(xlabel="Number of pools", ylabel="People in a pool")
    caption = "Each design spends the rest of the budget on reads. The star is the best."
    yield _finished(figure, "Power within the budget", caption)


def _traces(traces: Frame) -> Iterator[Plot]:
    names = list(traces.columns[2:])
    if not names:
        return
    columns = min(len(names), 3)
    lines = -(-len(names) // columns)
    figure = Figure(figsize=(_WIDE[0], 0.3 + 1.5 * lines))
    for k, name in enumerate(names):
        axes = figure.add_subplot(lines, columns, k + 1)
        for _, chain in traces.groupby("chain"):
            axes.plot(chain.iloc[:, 1], chain[name], lw=0.5, alpha=0.8)
        axes.set_title(_short(name), loc="left", fontsize=9)
    caption = "A colour for each chain, by iteration. Chains that have converged overlap."
    yield _finished(figure, "Traces", caption)


def draw_plots(tables: RunTables) -> list[Plot]:
    variants = tables.read("variants", _VARIANT_COLUMNS)
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return [
            *_top_genes(tables.read("genes"), variants),
            *_manhattan(variants),
            *_quantile_quantile(variants),
            *_rank_against_rank(variants),
            *_effects(tables.read("parameters")),
            *_power_contour(tables.read("power_grid"), tables.read("designs")),
            *_traces(tables.read("traces")),
        ]
