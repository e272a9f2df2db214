"""The commands that simulate: `demo`, `simulate` and `reproduce`."""

import json
import textwrap
from argparse import Namespace
from typing import Any

import xarray as xr

import bayesbandit as bb
from bayesbandit import validate
from bayesbandit.display import wrap
from bayesbandit.presentation.cli import POLICIES
from bayesbandit.presentation.commands import output
from bayesbandit.presentation.commands.output import Output
from bayesbandit.storage import files, results


def simulate(options: Namespace) -> Output:
    """Run policies in a random world."""
    world = bb.World.random(
        options.arms, options.context_dim, options.obs_dim, options.reward_sd, options.seed,
        shared=options.shared, common=options.common,
    )  # fmt: skip
    makers: dict[str, Any] = {
        "thompson": bb.Thompson,
        "paper": lambda: bb.Thompson(bb.Prior.paper(options.reward_sd)),
        "sensor": lambda: bb.Thompson(bb.Prior(world.sensor)),
        "auto": lambda: bb.Thompson(explore="auto"),
        "greedy": bb.Greedy,
        "ucb": bb.UCB,
        "uniform": bb.Uniform,
        "oracle": bb.Oracle,
    }
    policies = {n: makers[validate.one_of("a policy", n, POLICIES)]() for n in options.policies}
    if options.out:
        files.check_target(options.out)
    run = bb.simulate(
        world,
        policies,
        options.horizon,
        options.replicates,
        seed=options.seed,
        observations=options.observations,
    )
    text, record = _summarise(run)
    if options.out:
        bb.save(run, options.out)
        text += f"\n\nRun: {options.out}"
    return text, {"policies": record, "run": options.out and str(options.out)}


def demo(options: Namespace) -> Output:
    """Algorithm 1 against the default: first against the truth, then as `check` would see them."""
    from bayesbandit.presentation.report import render

    output.check(options.out)
    world = bb.World.random(seed=options.seed)
    priors = {"Algorithm 1": bb.Prior.paper(0.5), "default": bb.Prior()}
    policies = {name: bb.Thompson(prior) for name, prior in priors.items()}
    run = bb.simulate(world, policies, seed=options.seed)
    logs = bb.simulate(world, policies, replicates=1, seed=options.seed, observations=True)
    table, record = _summarise(run)
    lines = [
        "Five arms. The reward depends on 20 hidden numbers, seen through 10 noisy features.",
        "After 5,000 rounds of Thompson sampling, in 50 runs:\n",
        table,
        "\nReal logs come without the truth. From one log of each, compare says:",
    ]
    contents = {options.out / "coverage.png": bb.plot_coverage(run)._repr_png_()}
    for name in priors:
        result = bb.compare(logs.sel(policy=name, replicate=0), seed=options.seed)
        contents[options.out / f"{name.lower().replace(' ', '-')}.html"] = render(result, name)
        record[name] |= result.to_dict()
        lines.append(f"\n{name}\n{textwrap.indent(wrap(result.summary), '  ')}")
    output.write(options.out, contents)
    return "\n".join([*lines, f"\nReports and a plot: {options.out}"]), record


def reproduce(options: Namespace) -> Output:
    """Run the paper's experiments, and write each one's figure and Dataset."""
    from bayesbandit.studies.findings import findings

    output.check(out := options.out)
    tables = {"eye_movements": options.eye_movements, "eeg": options.eeg}
    tree = bb.reproduce(
        options.quick, options.seed, **tables, download=options.download, encoding=options.encoding
    )
    contents, lines, record = {}, [], {}
    for name, table in findings(tree).items():
        contents[out / f"{name}.png"] = bb.plot_paper(tree, name)._repr_png_()
        contents[out / f"{name}.nc"] = results.encode(tree[name].to_dataset())
        lines.append(f"{name}\n{table.round(3).to_string(index=False)}\n")
        record[name] = json.loads(table.to_json(orient="records"))
    output.write(out, contents)
    skipped = tree.attrs["skipped"].splitlines()
    lines += [*map(wrap, skipped), f"Figures and their Datasets: {out}"]
    return "\n".join(lines), record | {"skipped": skipped, "out": str(out)}


def _summarise(run: xr.Dataset) -> Output:
    regret, held = run.regret.isel(time=-1), bb.coverage(run).coverage.isel(checkpoint=-1)
    columns = {"regret": regret.mean("replicate"), "worst_regret": regret.max("replicate")}
    record = (
        xr.Dataset(columns | {"coverage": held}).reset_coords(drop=True).to_pandas().T.to_dict()
    )
    lines = [
        f"{'':<12}{'mean regret':>12}{'worst':>10}   true η inside the {run.prob:.0%} interval"
    ]
    lines += [
        f"{name:<12}{row['regret']:>12,.1f}{row['worst_regret']:>10,.1f}   {row['coverage']:.0%}"
        for name, row in record.items()
    ]
    return "\n".join(lines), record
