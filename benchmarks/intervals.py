"""How often `evaluate`'s 90% intervals hold the true value, over many Thompson logs."""

import sys

import numpy as np
import pandas as pd

import bayesbandit as bb
from bayesbandit.evaluation.estimators import normal_interval
from bayesbandit.runtime import progress_bar
from benchmarks.harness import DATA, Targets

LOGS, ROUNDS, FLOOR = 2000, 2000, 0.02
BASE = np.array([0.5, 0.3, 0.3, -0.5])
MU = np.array([[0.4, 0.0], [0.0, 0.4], [0.0, 0.4], [0.2, 0.2]])
SENSOR = bb.Sensor(np.eye(2), noise_cov=0.5)
WORLD = bb.World(
    SENSOR, MU, 1.0, arms=["best", "twin", "other twin", "rare"], common=True, intercept=BASE
)
# Playing "best" when y1 > 0 and "twin" otherwise adds η1 E[y1; y1 > 0] to the mean baseline.
CONTEXTUAL = BASE[:2].mean() + WORLD.eta[0, 1] * np.sqrt(SENSOR.obs_cov[0, 0] / (2 * np.pi))
TRUTH = {"best": BASE[0], "rare": BASE[3], "contextual": CONTEXTUAL, "equal arms": 0.0}


def one_log(floor: float, seed: int, outside: bool) -> list[dict]:
    """Each estimator's interval for each target. An `outside` log has only its propensities."""
    run = bb.simulate(WORLD, bb.Thompson(floor=floor), ROUNDS, 1, seed, observations=True)
    log = run.isel(policy=0, replicate=0)
    if outside:
        chances = bb.Agent.from_log(log).past_probabilities().sel(arm=log.action)
        log = log.assign(propensity=("time", chances.values)).drop_attrs()
    picks = {
        "best": "best",
        "rare": "rare",
        "contextual": np.where(log.y[:, 1] > 0, "best", "twin"),
    }
    found = bb.evaluate(log, picks)
    results = {name: found.sel(target=name) for name in picks}
    results["equal arms"] = bb.evaluate(log, "twin", baseline="other twin")

    def sample_mean(pick: object) -> np.ndarray:
        rewards = log.reward.values[log.action.values == pick]
        return np.array(
            [rewards.mean(), rewards.var() / len(rewards)] if len(rewards) else [np.nan] * 2
        )

    naive = {name: sample_mean(pick) for name, pick in picks.items()}
    naive["equal arms"] = sample_mean("twin") + sample_mean("other twin") * [-1, 1]
    rows = []
    for name, result in results.items():
        ends = zip(result.estimate_lower.values, result.estimate_upper.values, strict=True)
        intervals = dict(zip(result.estimator.values, ends, strict=True))
        intervals["sample mean"] = normal_interval(*naive[name], 0.9)[1:]
        for estimator, (lower, upper) in intervals.items():
            declined = np.isnan(lower)
            covers = np.nan if declined else float(lower <= TRUTH[name] <= upper)
            figures = {"declined": declined, "covers": covers, "width": upper - lower}
            rows.append({"target": name, "estimator": estimator} | figures)
    return rows


def study(floor: float, outside: bool, seeds: range) -> pd.DataFrame:
    """The shares declined and, of the rest, covered; and the mean width."""
    rows = []
    with progress_bar(len(seeds), "logs", "", sys.stderr.isatty()) as bar:
        for seed in seeds:
            rows += one_log(floor, seed, outside)
            bar.update()
    return pd.DataFrame(rows).groupby(["target", "estimator"], sort=False).mean()


def rare_clicks(logs: int) -> tuple[float, float]:
    """The shares declined and covered, with the Open Bandit log's weights and made-up clicks."""
    path = DATA / "obd" / "bts" / "men" / "men.csv.gz"
    log, rng = (
        bb.read_log(path, "item_id", "click", [], "propensity_score"),
        np.random.default_rng(1),
    )
    clicks = (("time", rng.random(log.sizes["time"]) < 0.0046) for _ in range(logs))
    found = [bb.evaluate(log.assign(reward=reward), "uniform") for reward in clicks]
    held = [one.lower < 0.0046 < one.upper for one in found if one.supported]
    return 1 - len(held) / logs, float(np.mean(held))


def run(targets: Targets) -> None:
    for floor, outside in ((FLOOR, False), (FLOOR, True), (0.0, False), (0.0, True)):
        table = study(floor, outside, range(LOGS if floor and not outside else LOGS // 2))
        print(f"\nfloor {floor}, {'only the propensities' if outside else 'policy rebuilt'}")
        print(table.round(3).to_string())
        for name, row in table.xs("adaptive", level="estimator").iterrows():
            if floor:
                targets.at_least(f"{name}: % covered", 100 * row.covers * (1 - row.declined), 87)
                targets.at_most(f"{name}: % covered", 100 * row.covers, 93)
            else:
                missed = np.nan_to_num((1 - row.covers) * (1 - row.declined))
                targets.at_least(f"{name}: % covered or declined", 100 * (1 - missed), 87)
    if DATA.is_dir():
        declined, covered = rare_clicks(LOGS // 2)
        targets.note("rare clicks: % declined", 100 * declined)
        targets.at_least("rare clicks: % of the rest covered", 100 * covered, 87)
