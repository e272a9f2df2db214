"""A twin against the worlds and logs that it was made from."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from conftest import play, regression_log
from scipy.special import expit

import bayesbandit as bb
from bayesbandit.evaluation.twins import build
from bayesbandit.online.policies.scoring import generator

APART = bb.Belief(units=False)
STORED = Path(__file__).parent / "stored" / "format-3"


def rounds_of(world, count=40_000):
    return world.draw([generator(seed) for seed in range(3)], count)


def earned(world, policy, rounds, runs):
    return bb.simulate(world, policy, rounds, runs, seed=1).reward.mean("time").values[0]


def says(twin, words):
    return words in " ".join(twin.notes)


PAYS = {
    "one of two values": lambda s, rng: np.where(rng.random(len(s)) < expit(s), 2.5, -1),
    "bounded": lambda s, rng: 1 + rng.binomial(4, expit(s)),
    "counts": lambda s, rng: rng.poisson(np.exp(s / 2) * rng.gamma(2, 0.5, len(s))),
    "amounts": lambda s, rng: (rng.random(len(s)) < expit(s)) * rng.gamma(2, 10, len(s)),
    "continuous": lambda s, rng: s + rng.laplace(size=len(s)),
}


@pytest.mark.parametrize("kind", PAYS)
def test_rewards_are_of_the_logs_kind_and_average_to_their_values(kind):
    log = regression_log(3000, lambda y, arm, rng: PAYS[kind](y[:, 1] * arm - 0.5, rng))
    twin = bb.World.from_log(log, seed=0)
    assert says(twin, kind) and says(twin, "It reproduces") and not twin.report.untried.any()
    drawn, logged = rounds_of(twin), log.reward.values
    if kind in ("one of two values", "bounded"):
        assert set(drawn.reward.ravel()) == set(logged)
    assert kind == "continuous" or drawn.reward.min() == logged.min()
    assert kind != "counts" or (drawn.reward % 1 == 0).all()
    # Within each quarter of the values, the extreme ones included
    noise, order = (drawn.reward - drawn.value).ravel(), np.argsort(drawn.value.ravel())
    for part in np.array_split(noise[order], 4):
        assert abs(part.mean()) < 4 * part.std() / np.sqrt(len(part))
    for power in (1, 2):
        error = (logged**power).std() / np.sqrt(len(logged))
        assert abs((drawn.reward**power).mean() - (logged**power).mean()) < 4 * error


@pytest.mark.parametrize("options", [{"common": True}, {}, {"shared": True}], ids=str)
def test_it_forecasts_a_policy_from_an_adaptive_log(options):
    world = bb.World.random(3, 3, 2, seed=0, intercept=0.2, **options)
    twin = bb.World.from_log(play(world, 3000, bb.Thompson(floor=0.05)), seed=0)
    assert (twin.common, twin.shared) == (world.common, world.shared)
    forecast = earned(twin, bb.Thompson(), 10_000, 20)
    assert (
        abs(forecast.mean() - earned(world, bb.Thompson(), 10_000, 10).mean()) < 3 * forecast.std()
    )
    assert forecast.std() < 0.05


def test_replicates_differ_by_what_the_log_leaves_unknown():
    log = regression_log(400, lambda y, arm, rng: 2 * y[:, 1] + rng.normal(size=len(arm)))
    twin = bb.World.from_log(log, seed=0)
    run = bb.simulate(twin, bb.Uniform(), 10_000, 100, seed=0, checkpoints=[])
    # The standard error of the log's mean, and a run's own. 100 runs give an SD to 7%.
    expected = log.reward.std().item() * np.sqrt(1 / 400 + 1 / 10_000)
    assert run.reward.mean("time").std().item() == pytest.approx(expected, rel=0.25)
    assert run.eta_true.dims == ("replicate", "arm", "feature")
    assert bb.coverage(run).coverage.item() > 0.8  # It would be 0.25 for the fit's own η.


def test_trees_find_what_splines_and_products_cannot():
    def mean(y):
        return np.sign(y[..., 1] * y[..., 2] * y[..., 3])

    log = regression_log(
        6000,
        lambda y, arm, rng: rng.normal(mean(y) * arm, 0.3) + (y[:, 1] * y[:, 2] > 0),
        features=3,
    )
    drawn = rounds_of(bb.World.from_log(log, seed=0), 5000)
    y = drawn.y[:, 0]
    assert (
        np.corrcoef(drawn.value[:, 0], y[:, 1] * y[:, 2] > 0)[0, 1] > 0.9
    )  # A product gives 0.64.


def test_rare_clicks_that_follow_nothing_give_an_oracle_little():
    """A fitted mean that has taken up its own round's click must not pass for a pattern."""
    log = regression_log(8000, lambda y, arm, rng: rng.random(len(arm)) < 0.005, 0, 30, 20)
    twin = bb.World.from_log(log, seed=0)
    assert twin.report.fitted_gain < 0.005 and says(twin, "mostly the fit's doubt")


def test_noise_follows_the_features():
    log = regression_log(4000, lambda y, arm, rng: rng.normal(0, np.where(y[:, 1] > 0, 3, 1)))
    drawn = rounds_of(bb.World.from_log(log, seed=0))
    high = drawn.y[:, 0, 1] > 0
    assert drawn.reward[high].std() / drawn.reward[~high].std() == pytest.approx(3, rel=0.2)


@pytest.mark.parametrize("law, error", [("normal", 0.035), ("negative_binomial", 0.08)])
def test_people_are_found_under_a_policy_that_knows_them(law, error):
    """`error` is the SD of the estimates between logs."""
    options = {"units": 300, "unit_sd": 0.6, "unit_arm_sd": 0.3, "reward_law": law}
    world = bb.World.random(2, 2, 2, seed=0, common=True, intercept=1.0, **options)
    log = play(world, 6000, bb.Thompson(floor=0.1))
    twin = bb.World.from_log(log.assign(unit=log.unit.astype(str) + "@example.org"), seed=0)
    sds = twin.surface.unit * np.array(twin.people[1:])
    np.testing.assert_allclose(sds, [0.6, 0.3], atol=3 * error)
    assert twin.units == pytest.approx(300, rel=0.1)
    assert (abs(twin.report.value - world.eta[:, 0]) < 3 * twin.report.value_sd).all()
    again = play(twin, 6000, bb.Uniform(APART))
    assert len(np.unique(again.unit)) == pytest.approx(300, rel=0.1)
    assert "example.org" not in f"{twin}{twin.to_tree()}"
    assert bb.World.from_log(log, seed=0, units=50).units == 50


def test_rare_returns_stay_rare():
    log = regression_log(2000, lambda y, arm, rng: rng.normal(size=len(arm)))
    log["unit"] = "time", np.random.default_rng(0).integers(10_000, size=2000)
    # About 200 pairs of rounds match, which gives the number of people to 7%.
    assert bb.World.from_log(log, seed=0).units == pytest.approx(10_000, rel=0.3)


def test_weighting_undoes_a_choice_by_something_hidden():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=4000)
    arm = rng.random(4000) < (chance := expit(hidden))
    frame = pd.DataFrame({"arm": 1 * arm, "reward": hidden, "p": np.where(arm, chance, 1 - chance)})
    twin = bb.World.from_log(bb.read_log(frame, features=[], propensity="p"), seed=0)
    assert says(twin, "corrected by weighting") and np.ptp(twin.report.logged_mean.values) > 0.7
    assert (abs(twin.report.value) < 3 * twin.report.value_sd).all()
    assert (twin.report.value_sd < 0.06).all()


def test_it_says_where_an_arm_was_not_tried():
    log = regression_log(3000, lambda y, arm, rng: rng.normal(size=len(arm)), arms=3)
    y = log.y.values
    unplayed = ((log.action == 1) & (y[:, 1] > 0.5)) | ((log.action == 2) & (y[:, 1:].sum(1) < 0))
    log = log.assign(action=log.action.where(~unplayed, 0)).reindex(arm=[0, 1, 2, 3])
    twin = bb.World.from_log(log, seed=0)
    np.testing.assert_allclose(twin.report.untried, [0, 0.31, 0.5, 1], atol=0.1)
    words, edge = twin.report.untried_where.sel(arm=1).item().rsplit(" ", 1)
    assert words == "where y1 >" and float(edge) == pytest.approx(0.5, abs=0.05)
    assert says(twin, "hardly tried 3 everywhere")
    assert twin.report.value_sd[3] > 2 * twin.report.value_sd[0]


def test_it_says_what_it_does_not_reproduce():
    log = regression_log(2000, lambda y, arm, rng: rng.normal(np.linspace(0, 2, len(arm))))
    twin = bb.World.from_log(log, seed=0)
    missed = ~twin.report.reproduced.all("arm")
    assert missed.statistic[missed].values.tolist() == ["between_stretches"]
    assert says(twin, "does not reproduce, for the arms named, the change over time")


def test_a_log_sorted_by_reward_does_not_pass_for_one_that_drifts():
    log = regression_log(2000, lambda y, arm, rng: rng.random(len(arm)) < 0.1)
    twins = [bb.World.from_log(each, seed=0) for each in (log, log.sortby("reward"))]
    np.testing.assert_allclose(*(twin.report.value_sd for twin in twins), rtol=0.2)


def test_an_arm_that_was_never_on_offer_has_no_value():
    log = regression_log(200, lambda y, arm, rng: rng.normal(arm)).reindex(arm=[0, 1, 2])
    log["available"] = ("time", "arm"), np.tile([True, True, False], (200, 1))
    twin = bb.World.from_log(log, seed=0)
    assert np.isnan(twin.report.value).values.tolist() == [False, False, True]
    with pytest.raises(bb.InputError, match="2 is not always available"):
        bb.plan(twin, target=2)


@pytest.fixture(scope="module")
def restricted():
    """From an agent's log, with pending rewards and an arm that comes late."""
    rng, agent = np.random.default_rng(0), bb.Agent(["a", "b"], 1, seed=0, common=False)
    for time in range(400):
        if time == 100:
            agent.add_arm("c")
        decision = agent.choose(rng.normal(size=(len(agent.arms), 1)))
        if time % 5:
            agent.update(decision.id, rng.normal(decision.arm == "c"))
    return bb.World.from_log(agent.log(), seed=0)


def test_an_arm_is_offered_only_where_it_was(restricted):
    assert len(restricted.y) == 400 and says(restricted, "80 pending")
    for policy in bb.Thompson(floor=0.1), bb.Oracle():
        log = play(restricted, 2000, policy)
        assert log.available.sel(arm=log.action).all()
        assert log.available.sel(arm="c").mean() == pytest.approx(0.75, abs=0.1)
    assert bb.evaluate(play(restricted, 500, bb.Thompson(floor=0.1)), "a").supported


def test_it_is_stored_whole_and_sweeps_as_it_simulates(restricted, tmp_path):
    bb.save(restricted, tmp_path / "twin.nc")
    loaded = bb.load(tmp_path / "twin.nc")
    run = bb.simulate(restricted, None, 200, 3, seed=0, threads=1)
    xr.testing.assert_identical(bb.simulate(loaded, None, 200, 3, seed=0, threads=2), run)
    assert repr(loaded) == repr(restricted) and len(run.world) < 200
    assert json.loads(run.world)["type"] == "Twin"
    swept = bb.sweep({"twin": loaded}, None, 200, 3, seed=0, store=tmp_path / "store")
    np.testing.assert_array_equal(swept.regret[0, ..., -1], run.regret[..., -1])
    np.testing.assert_allclose(swept.coverage[0].mean("replicate"), bb.coverage(run).coverage)


def test_a_long_log_is_thinned_by_whole_units(monkeypatch):
    monkeypatch.setattr(build, "MOST_ROWS", 300)
    log = regression_log(1200, lambda y, arm, rng: rng.normal(size=len(arm)))
    twin = bb.World.from_log(log.assign(unit=("time", np.arange(1200) % 400)), seed=0)
    assert set(np.bincount(twin.unit)) == {3} and says(twin, "random 300 of the 1,200")


def test_bad_input_is_refused():
    log = regression_log(100, lambda y, arm, rng: y[:, 1])
    for bad, options, message in (
        (log.isel(time=slice(10)), {}, "needs 30 rewarded rounds"),
        (log.assign(reward=0 * log.reward + 2), {}, "every reward is 2"),
        (log, {"units": 5}, "several rounds"),
        (log, {"units": 10**7}, "past the limit"),
    ):
        with pytest.raises(bb.InputError, match=message):
            bb.World.from_log(bad, **options)
    with pytest.raises(bb.InputError, match="fit to a log"):
        bb.optimality(bb.World.from_log(log, seed=0))


def test_a_twin_and_a_plan_of_format_3_still_open():
    twin, plan = (bb.load(STORED / f"{name}.nc") for name in ("twin", "plan"))
    assert (twin.arms, twin.feature_labels, twin.units) == (("a", "b"), ("intercept", "y1"), 12)
    drawn = rounds_of(twin)
    assert set(drawn.reward.ravel()) == {0, 1} and drawn.unit.max() == 9
    assert drawn.value[:, 1].mean() > drawn.value[:, 0].mean() + 0.2
    assert json.loads(plan.world) == twin.record()
    assert plan.recommendation.startswith("Run 'uniform' for") and bb.plot_plan(plan).axes


def test_heartsteps(data):
    frame = pd.read_csv(data / "heartsteps.csv.gz").query("available == 1")
    roles = {"arm": "send", "reward": "log_steps_after", "unit": "user"}
    twin = bb.World.from_log(bb.read_log(frame, features=["log_steps_before"], **roles), seed=0)
    assert twin.units == 37 and twin.report.reproduced.all()
    # Least squares gives 0.131, with a standard error of 0.067.
    assert np.diff(twin.report.value).item() == pytest.approx(0.131, abs=0.067)
