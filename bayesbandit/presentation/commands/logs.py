"""The commands that take a user's log: `check` and `evaluate`."""

import math
from argparse import Namespace
from pathlib import Path
from typing import Any

import xarray as xr

import bayesbandit as bb
from bayesbandit.display import wrap
from bayesbandit.logs.reading.tables import key
from bayesbandit.presentation.cli import listed
from bayesbandit.presentation.commands import output
from bayesbandit.presentation.commands.output import Output
from bayesbandit.storage import files, results

_READING = (
    "time", "round", "chosen", "categorical", "intercept", "missing", "decimal", "dayfirst", "case",
    "sheet",
)  # fmt: skip


def check(options: Namespace) -> Output:
    """Read a log, compare, and write the report and the results."""
    out = _folder(options)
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
    counts, notes = _left_out(log)

    from bayesbandit.presentation.report import render

    paths = {"report": out / "report.html", "results": out / "results.nc"}
    page = render(result, options.log.name, notes)
    output.write(out, {paths["report"]: page, paths["results"]: results.encode(result)})
    lines = [wrap(result.summary), "", f"Reference: {result.reference}", *notes]
    if options.checkpoints and result.trusted_from:
        lines.append(f"Adequate from round {result.trusted_from:,} on")
    lines += [f"{name.capitalize()}: {path}" for name, path in paths.items()]
    return "\n".join(lines), result.to_dict() | counts | {k: str(v) for k, v in paths.items()}


def evaluate(options: Namespace) -> Output:
    """Read a log, estimate the targets' values, and write the forest plot and the results."""
    out, log = _folder(options), _read(options, options.propensity)
    labels = log["arm"].values.tolist()
    arms = {key(arm): arm for arm in labels} | {str(arm): arm for arm in labels}

    def find(name: str) -> Any:
        return arms.get(name, arms.get(key(name), key(name)))

    # An arm's own label may hold a comma.
    names = [
        name
        for given in options.target
        for name in ([given] if key(given) in arms else listed(given))
    ]
    result = bb.evaluate(
        log,
        {name: find(name) for name in names} or None,
        options.prob,
        baseline=options.baseline and find(options.baseline),
    )
    paths = {"plot": out / "values.png", "results": out / "values.nc"}
    picture = bb.plot_values(result)._repr_png_()
    output.write(out, {paths["plot"]: picture, paths["results"]: results.encode(result)})

    targets = {name: _record(result.sel(target=name)) for name in result.target.values.tolist()}
    width, (counts, notes) = max(6, *map(len, targets)), _left_out(log)
    lines = [
        f"Mean reward{f' less that of {options.baseline}' if options.baseline else ''}, "
        f"over {result.rounds:,} rounds:\n",
        f"{'target':<{width}}{'value':>12}{f'{100 * options.prob:g}% interval':>26}{'ESS':>10}",
    ]
    for name, one in targets.items():
        row = f"   cannot say: {one['reason']}"
        if one["supported"]:
            interval = f"{one['lower']:.4g} to {one['upper']:.4g}"
            row = f"{one['value']:>12.4g}{interval:>26}{one['ess']:>10,.0f}"
        lines.append(f"{name:<{width}}{row}")
    lines += ["", wrap(f"Assumed: {result.assumptions}"), *notes]
    lines += [f"{name.capitalize()}: {path}" for name, path in paths.items()]
    record = {"targets": targets, **result.attrs, **counts} | {k: str(v) for k, v in paths.items()}
    return "\n".join(lines), record | (next(iter(targets.values())) if len(targets) == 1 else {})


def _record(one: xr.Dataset) -> dict[str, Any]:
    def plain(value: xr.DataArray) -> Any:
        found = value.item()
        return None if isinstance(found, float) and not math.isfinite(found) else found

    names = "value", "lower", "upper", "se", "supported", "reason", "ess", "unexplored"
    estimates = {kind: plain(one.estimate.sel(estimator=kind)) for kind in one.estimator.values}
    weights = one.largest_weight.values.tolist()
    return {n: plain(one[n]) for n in names} | {"estimates": estimates, "largest_weights": weights}


def _folder(options: Namespace) -> Path:
    out = options.out or Path(f"{options.log.name.split('.')[0]}-{options.command}")
    output.check_folder(out)
    return out


def _left_out(log: xr.Dataset) -> tuple[dict[str, int], tuple[str, ...]]:
    counts = {name: int(log.attrs.get(f"n_{name}", 0)) for name in ("pending", "dropped")}
    return counts, tuple(f"{n:,} {name} rounds left out" for name, n in counts.items() if n)


def _read(options: Namespace, propensity: str | None = None) -> xr.Dataset:
    if options.log.suffix.lower() != ".nc":
        reading = {name: getattr(options, name) for name in _READING}
        return bb.read_log(
            options.log, options.arm, options.reward, options.features, propensity, **reading
        )
    if options.features is not None:
        raise ValueError("a saved log already has its features, so --features does not apply")
    tree, _ = files.read(options.log)  # An agent's file is its log.
    log = tree.to_dataset()
    return log.squeeze([dim for dim in ("policy", "replicate") if log.sizes.get(dim) == 1])
