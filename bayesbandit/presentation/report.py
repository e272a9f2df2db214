"""A comparison as one self-contained HTML page."""

import base64
from importlib import resources
from pathlib import Path

import jinja2

from bayesbandit.checks.comparison import Comparison
from bayesbandit.presentation.plots import comparisons as plots
from bayesbandit.storage import files
from bayesbandit.version import __version__


def write_report(result: Comparison, path: files.PathLike, title: str = "Bandit log") -> None:
    """Write the verdict, its evidence and its plots to an HTML file that needs nothing else."""
    files.write({Path(path): render(result, title)})


def render(result: Comparison, title: str, notes: tuple[str, ...] = ()) -> bytes:
    """The page. `notes` are added to the line that describes the log."""
    closed, figures = result.closed, result.to_dict()
    shown = [
        (
            "Where they differ",
            "One dot for each quantity. Agreement is a shift of 0 and a ratio of 1.",
            plots.plot_discrepancy,
        ),
        (
            "The coefficients that differ most",
            "Where the closed form is right, each pair of bars matches.",
            plots.plot_forest,
        ),
        (
            "What it means for decisions",
            "One dot for each arm and observation. Agreement is the dashed line.",
            plots.plot_decisions,
        ),
    ]
    if result.history is not None:
        since = result.trusted_from
        caption = (
            f"Adequate from round {since:,} on."
            if since
            else "Not adequate at the last checkpoint."
        )
        shown.insert(0, ("Over time", caption, plots.plot_history))

    def number(name: str, form: str) -> str:
        return "not finite" if figures[name] is None else format(figures[name], form)

    overview = {
        "Judged": result.judged,
        "Reference": result.reference,
        "Sampled by": figures["sampler"],
        "Reward lost each round by trusting the closed form's best arm": number(
            "reward_lost", ".2g"
        ),
        "KL divergence, mean over arms": number("kl", ".3g"),
        "Pareto k̂, worst arm (reweighting fails above 0.7)": number("pareto_k", ".2f"),
        "MCMC: largest R-hat, least ESS, divergences": ", ".join(
            [number("rhat", ".3f"), number("ess", ",.0f"), number("divergences", ".0f")]
        ),
    }
    arms = result.rewards.where(result.rewards.closed_sd.notnull()).mean("time")
    arms = arms[["closed_mean", "reference_mean", "sd_ratio", "mass"]].assign(pulls=closed.pulls)
    sizes = f"{closed.sizes['arm']:,} arms", f"{closed.sizes['feature']:,} features"
    source = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        title=title,
        result=result,
        facts=[f"{figures['rounds']:,} rounds", *sizes, *notes],
        overview=overview,
        criteria=result.criteria.to_dataframe().itertuples(),
        figures=[
            (*words, base64.b64encode(plot(result)._repr_png_()).decode()) for *words, plot in shown
        ],
        arms=arms.to_dataframe().itertuples(),
        version=__version__,
    )
    return page.encode()
