"""What the commands do. Each returns its result as text, and as a record for `--json`."""

import textwrap
from argparse import Namespace
from pathlib import Path
from typing import Any

import xarray as xr

import bayesbandit as bb
from bayesbandit import storage, validate
from bayesbandit.logs import files
from bayesbandit.presentation.cli import POLICIES

type Output = tuple[str, dict[str, Any]]

_READING = (
    "time", "round", "chosen", "categorical", "intercept", "missing", "decimal", "dayfirst", "case",
    "sheet",
)  # fmt: skip


def check(options: Namespace) -> Output:
    """Read a log, compare, and write the report and the results."""
    out = options.out or Path(f"{options.log.name.split('.')[0]}-check")
    _check_folder(out)
    log, sensor = _read(options), None
    prior = bb.Prior() if options.paper is None else bb.Prior.paper(options.paper)
    if pairs := options.measurement_error:
        if not all("=" in pair for pair in pairs):
            raise ValueError("--measurement-error takes FEATURE=SD pairs")
        sensor = bb.MeasurementError({k: float(v) for k, v in (p.rsplit("=", 1) for p in pairs)})
    result = bb.compare(
        log,
        prior,
        sensor,
        options.seed,
        reference=options.reference,
        checkpoints=options.checkpoints,
    )
    counts = {name: int(log.attrs.get(f"n_{name}", 0)) for name in ("pending", "dropped")}
    notes = tuple(f"{count:,} {name} rounds left out" for name, count in counts.items() if count)

    from bayesbandit.presentation.report import render

    paths = {"report": out / "report.html", "results": out / "results.nc"}
    page = render(result, options.log.name, notes)
    _write(out, {paths["report"]: page, paths["results"]: storage.encode(result)})
    lines = [_wrap(result.summary), "", f"Reference: {result.reference}", *notes]
    if options.checkpoints and result.trusted_from:
        lines.append(f"Adequate from round {result.trusted_from:,} on")
    lines += [f"{name.capitalize()}: {path}" for name, path in paths.items()]
    return "\n".join(lines), result.to_dict() | counts | {k: str(v) for k, v in paths.items()}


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
        "greedy": bb.Greedy,
        "ucb": bb.UCB,
        "uniform": bb.Uniform,
        "oracle": bb.Oracle,
    }
    policies = {n: makers[validate.one_of("a policy", n, POLICIES)]() for n in options.policies}
    if options.out and not options.out.parent.is_dir():
        raise FileNotFoundError(f"cannot write {options.out}: its folder does not exist")
    run = bb.simulate(
        world, policies, options.horizon, options.replicates, options.seed, options.observations
    )
    text, record = _summarise(run)
    if options.out:
        bb.save(run, options.out)
        text += f"\n\nRun: {options.out}"
    return text, {"policies": record, "run": options.out and str(options.out)}


def demo(options: Namespace) -> Output:
    """Algorithm 1 against the default: first against the truth, then as `check` would see them."""
    from bayesbandit.presentation.report import render

    _check_folder(options.out)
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
    for name, prior in priors.items():
        result = bb.compare(logs.sel(policy=name, replicate=0), prior, seed=options.seed)
        contents[options.out / f"{name.lower().replace(' ', '-')}.html"] = render(result, name)
        record[name] |= result.to_dict()
        lines.append(f"\n{name}\n{textwrap.indent(_wrap(result.summary), '  ')}")
    _write(options.out, contents)
    return "\n".join([*lines, f"\nReports and a plot: {options.out}"]), record


def _read(options: Namespace) -> xr.Dataset:
    if options.log.suffix.lower() != ".nc":
        reading = {name: getattr(options, name) for name in _READING}
        return bb.read_log(options.log, options.arm, options.reward, options.features, **reading)
    if options.features is not None:
        raise ValueError("a saved log already has its features, so --features does not apply")
    tree, _ = files.read(options.log)  # An agent's file is its log.
    log = tree.to_dataset()
    return log.squeeze([dim for dim in ("policy", "replicate") if log.sizes.get(dim) == 1])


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


def _wrap(text: str) -> str:
    return textwrap.fill(text, 88, break_on_hyphens=False)


def _check_folder(out: Path) -> None:
    """Fail before the long part, and not after it."""
    if not (nearest := next(p for p in (out, *out.absolute().parents) if p.exists())).is_dir():
        raise NotADirectoryError(f"cannot write to {out}: {nearest} is not a folder")


def _write(out: Path, contents: dict[Path, bytes]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    files.write(contents)
