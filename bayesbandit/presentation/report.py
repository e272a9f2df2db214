"""A comparison as one self-contained HTML page."""

import base64
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from bayesbandit.checks.comparison import Comparison
from bayesbandit.presentation.plots import comparisons as plots
from bayesbandit.storage import files
from bayesbandit.version import __version__

_CAPTIONS: dict[Any, tuple[str, str]] = {
    plots.plot_discrepancy: (
        "Where they differ",
        "One dot for each quantity. Agreement is a shift of 0 and a ratio of 1.",
    ),
    plots.plot_forest: (
        "The coefficients that differ most",
        "Where the closed form is right, each pair of bars matches.",
    ),
    plots.plot_decisions: (
        "What it means for decisions",
        "One dot for each arm and observation. Agreement is the dashed line.",
    ),
}


def write_report(result: Comparison, path: files.PathLike, title: str = "Bandit log") -> None:
    """Write the verdict, its evidence and its plots to an HTML file that needs nothing else."""
    files.write({Path(path): render(result, title)})


def render(result: Comparison, title: str, notes: tuple[str, ...] = ()) -> bytes:
    """The page. `notes` are added to the line that describes the log."""
    closed = result.closed
    arms = result.rewards.where(result.rewards.closed_sd.notnull()).mean("time")
    arms = arms[["closed_mean", "reference_mean", "sd_ratio", "mass"]].assign(pulls=closed.pulls)
    if result.pending is not None:
        arms["pending"] = result.pending.share
    sizes = f"{closed.sizes['arm']:,} arms", f"{closed.sizes['feature']:,} features"
    source = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        title=title,
        result=result,
        facts=[f"{closed.pulls.sum().item():,} rounds", *sizes, *notes],
        overview=_overview(result),
        criteria=result.criteria.to_dataframe().itertuples(),
        figures=_figures(result),
        arms=arms.to_dataframe().itertuples(),
        version=__version__,
    )
    return page.encode()


def _figures(result: Comparison) -> Iterator[tuple[str, str, str]]:
    """Each one's heading, caption and PNG in base 64."""
    shown = dict(_CAPTIONS)
    if result.history is not None:
        since = result.trusted_from
        caption = f"Adequate from round {since:,} on." if since else "Not adequate at the end."
        shown = {plots.plot_history: ("Over time", caption)} | shown
    for plot, (heading, caption) in shown.items():
        yield heading, caption, base64.b64encode(plot(result)._repr_png_()).decode()


def _overview(result: Comparison) -> dict[str, str]:
    figures = result.to_dict()

    def number(name: str, form: str) -> str:
        return "not finite" if figures[name] is None else format(figures[name], form)

    health = number("rhat", ".3f"), number("ess", ",.0f"), number("divergences", ".0f")
    return {
        "Reference": result.reference,
        "Sampled by": figures["sampler"],
        "KL divergence, mean over arms": number("kl", ".3g"),
        "Pareto k̂, worst arm (reweighting fails above 0.7)": number("pareto_k", ".2f"),
        "MCMC: largest R-hat, least ESS, divergences": ", ".join(health),
    }
