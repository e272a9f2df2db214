import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from conftest import make_log, play, regression_log
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesbandit as bb
from bayesbandit.evaluation import estimators, models
from bayesbandit.evaluation.propensities import Propensities, logged_propensities
from bayesbandit.logs.schema import unpack
from bayesbandit.presentation.cli import main

WORLD = bb.World.random(
    3, 2, 2, 1.0, seed=0, arms=list("abc"), common=True, intercept=[0.5, 0.2, -0.6]
)
POLICY = bb.Thompson(floor=0.04)


@pytest.fixture(scope="module")
def log():
    return play(WORLD, 1500, POLICY)


def outside(log):
    """The log as another system would have written it."""
    propensities = bb.Agent.from_log(log).past_probabilities().sel(arm=log.action).values
    return (
        log[["y", "action", "reward"]]
        .assign_coords(arm=log.arm)
        .assign(propensity=("time", propensities))
        .drop_attrs()
    )


def uniform_log(rounds, reward, **options):
    log = regression_log(rounds, reward, **options)
    return log.assign(propensity=("time", np.full(rounds, 1 / log.sizes["arm"])))


def test_the_plain_estimates_are_their_textbook_formulas():
    log, target = play(WORLD, 120, bb.Thompson(floor=0.2)), np.array([0.5, 0.5, 0])
    y, r, arm = log.y.values, log.reward.values, np.searchsorted(log.arm, log.action)
    agents = (bb.Agent.from_log(log, before=t + 1) for t in range(120))
    played = [agent.probabilities(y[t, 1:])[arm[t]] for t, agent in enumerate(agents)]
    ratio, model = target[arm] / played, (y @ bb.posterior(log).eta_mean.values.T @ target).mean()
    expected = (ratio * r).mean(), np.average(r, weights=ratio), model
    np.testing.assert_allclose(bb.evaluate(log, target).estimate[1:], expected, atol=1e-5)


def test_in_a_randomised_trial_the_adaptive_estimate_is_the_efficient_one():
    """With fixed propensities, the best variance is Var(mean) + σ² / propensity (Hahn 1998)."""
    errors, variances = [], []
    for seed in range(300):
        log = uniform_log(1000, lambda y, arm, rng: rng.normal(3 + 2 * y[:, 1] * arm), seed=seed)
        found = bb.evaluate(log, 1)
        errors.append(found.value.item() - 3), variances.append(found.se.item() ** 2)
    best = (4 + 1 / 0.5) / 1000
    assert abs(np.mean(errors)) < 4.5 * np.sqrt(best / 300)
    assert np.var(errors) == pytest.approx(best, rel=4.5 * np.sqrt(2 / 300))
    assert best < np.mean(variances) < 1.05 * best  # The first rounds have a poor model.


def test_rounds_count_less_once_the_target_has_become_unlikely():
    """A round's share is in proportion to 1 / √(1 + 1 / p)."""
    rng, p = np.random.default_rng(0), np.repeat([0.5, 0.01], [10_000, 190_000])
    arm = (rng.random(len(p)) < p).astype(int)
    sample = estimators.Sample(arm, arm, Propensities(np.where(arm, p, 1 - p), np.c_[1 - p, p]), p)
    shares = estimators.stabilisers(sample, np.array([[0.0, 1.0]]))
    assert shares[5000] / shares[-1] == pytest.approx(np.sqrt(101 / 3))


@given(st.integers(1, 1499), st.booleans())
def test_no_weight_or_prediction_looks_ahead(log, t, rebuilt):
    rows = unpack(log)
    propensities = logged_propensities(log if rebuilt else outside(log), rows, False)
    later = np.r_[:t, 1499 : t - 1 : -1]
    other = rows.take(later)
    other.y[t] = rows.y[t]  # A prediction may use its own round's observation.
    before, after = (models.predictions_from_the_past(one, bb.Belief()) for one in (rows, other))
    np.testing.assert_allclose(before[: t + 1], after[: t + 1])
    shares = [
        estimators.stabilisers(
            estimators.Sample(rows.action[at], rows.reward[at], propensities.take(at), before),
            np.eye(3)[2:],
        )
        for at in (np.arange(1500), later)
    ]
    np.testing.assert_allclose(*(one[: t + 1] / one[1] for one in shares))


def test_intervals_cover_where_sample_means_do_not():
    run = bb.simulate(WORLD, POLICY, 800, 200, seed=1, observations=True).isel(policy=0)
    held, naive = [], []
    for replicate in range(200):
        log = run.sel(replicate=replicate)
        found = bb.evaluate(log, {"a": "a", "c": "c"})
        held.append((found.lower <= [0.5, -0.6]) & (found.upper >= [0.5, -0.6]))
        own = log.reward[log.action == "a"]
        naive.append(abs(own.mean() - 0.5) < 1.645 * own.std() / np.sqrt(len(own)))
    assert (np.abs(np.mean(held, 0) - 0.9) < 3.5 * np.sqrt(0.09 / 200)).all()
    assert np.mean(naive) < 0.5


def test_all_forms_of_a_target_agree(log):
    picks = np.where(log.y[:, 1] > 0, "a", "b")
    table = pd.get_dummies(picks).astype(float)[["b", "a"]]
    contextual = [
        picks,
        table,
        table.reindex(columns=list("abc"), fill_value=0).values,
        xr.DataArray(picks, {"time": log.time})[::-1],
    ]
    contextual += [lambda y: "a" if y[1] > 0 else "b", lambda y: [y[1] > 0, y[1] <= 0, 0]]
    single = ["b", [0, 1, 0], {"b": 1.0}, pd.Series({"c": 0, "b": 1})]
    for forms in (contextual, single, ["uniform", bb.Uniform(), np.full(3, 1 / 3)]):
        assert np.ptp([bb.evaluate(log, form).value for form in forms]) < 1e-12
    assert bb.evaluate(log).target.values.tolist() == ["a", "b", "c", "uniform"]


def test_a_difference_is_antisymmetric_and_a_policy_equals_itself(log):
    forth, back = bb.evaluate(log, "a", baseline="c"), bb.evaluate(log, "c", baseline="a")
    assert forth.lower == pytest.approx(-back.upper.item())
    assert abs(forth.value - 1.1) < 4 * forth.se
    same = bb.evaluate(log, "a", baseline="a")
    assert same.lower == same.upper == 0


@pytest.mark.parametrize("options", [{"shared": True}, {}, {"shared": True, "common": True}])
def test_the_other_settings(options):
    world = bb.World.random(3, 2, 2, seed=0, **options)
    truth = world.draw([np.random.default_rng(0)] * 3, 200_000).value.max(1).mean()
    best = lambda y: int(np.vecdot(y, world.eta).argmax())  # noqa: E731
    found = bb.evaluate(play(world, 600, POLICY), best)
    assert (np.abs(found.estimate - truth) < 2.5 * (found.estimate_upper - found.estimate)).all()


def test_a_target_learned_from_the_log_does_not_judge_itself():
    """Rewards are pure noise, so any value above 0 is a leak."""
    log = uniform_log(600, lambda y, arm, rng: rng.normal(size=600), arms=3, features=60)
    closed = bb.posterior(log)
    leaky = bb.evaluate(log, (log.y.values @ closed.eta_mean.values.T).argmax(1))
    assert leaky.value > 3 * leaky.se
    renumbered = log.isel(time=slice(100, None)).assign_coords(time=np.arange(500))
    for judged, target in (
        (log, closed),
        (log, "greedy"),
        (log, bb.Greedy(floor=0.01)),
        (renumbered, closed),
    ):
        found = bb.evaluate(judged, target)
        assert abs(found.value) < 3 * found.se
        assert found.rounds == judged.sizes["time"] // 2
        assert "trained a target" in found.assumptions


def test_a_posterior_from_other_rounds_is_judged_as_it_is():
    log, other = (
        uniform_log(
            3000, lambda y, arm, rng: rng.random(3000) < 0.05 + 0.1 * arm * (y[:, 1] > 0), seed=s
        )
        for s in (0, 1)
    )
    for source, rounds in ((other, 3000), (log.isel(time=slice(1000)), 2000)):
        closed = bb.posterior(source)
        picks = (log.y.values @ closed.eta_mean.values.T).argmax(1)[-rounds:]
        found, direct = (
            bb.evaluate(log, closed),
            bb.evaluate(log.isel(time=slice(-rounds, None)), picks),
        )
        assert (found.rounds, found.estimate[1]) == (rounds, direct.estimate[1])


def test_a_fit_serves_as_a_model_and_as_a_target(log):
    tree = bb.fit(log, seed=0)
    closed, sampled = (
        bb.evaluate(log, "c", fit=one).sel(estimator="model") for one in (None, tree)
    )
    half = (closed.estimate_upper - closed.estimate).item()
    assert abs(sampled.estimate - closed.estimate) < 0.25 * half
    assert sampled.estimate_upper - sampled.estimate == pytest.approx(half, rel=0.2)
    found = bb.evaluate(log, {"mcmc": tree, "closed": "greedy"}, seed=0)
    assert found.rounds == 750
    assert abs(found.value[0] - found.value[1]) < found.se[0]


def test_an_outside_log_says_what_it_assumes(log):
    own, found = bb.evaluate(log, "c"), bb.evaluate(outside(log), "c")
    assert "Only the played" in found.assumptions
    assert "Only the played" not in own.assumptions
    assert abs(found.value - own.value) < own.se
    assert found.largest_weight[0] == pytest.approx(
        1 / outside(log).propensity.sel(time=found.largest_weight_time[0]).item()
    )


def test_an_agent_s_log_with_late_and_missing_rewards():
    agent, rng = bb.Agent(["a", "b"], 1, bb.Thompson(floor=0.1), seed=0), np.random.default_rng(0)
    for _ in range(20):
        batch = agent.choose(rng.normal(size=(50, 1)))[:45]
        agent.update({d.id: (d.arm == "a") + rng.normal() for d in batch[::-1]})
    found = bb.evaluate(agent.log(), "b")
    assert abs(found.value) < 4 * found.se
    assert "100 pending" in found.assumptions
    assert "Only the played" not in found.assumptions


def declined(log, target):
    found = bb.evaluate(log, target)
    assert not found.supported
    assert np.isnan([found.value, *found.estimate_lower, *found.estimate_upper]).all()
    return found


def test_it_declines_what_was_not_explored():
    for log in (play(WORLD, 3000, bb.Greedy()), play(WORLD, 3000, bb.Oracle())):
        assert "hardly explored" in declined(log, "c").reason.item()
    rng = np.random.default_rng(0)
    y, coin = rng.normal(size=(2000, 1)), rng.integers(2, size=2000)
    log = make_log(y, coin * (y[:, 0] > 0), rng.normal(size=2000), arms=[0, 1, 2])
    log["propensity"] = "time", np.where(y[:, 0] > 0, 0.5, 1)
    assert declined(log, 1).unexplored == pytest.approx(0.5, abs=0.08)
    assert declined(log, 2).unexplored == 1
    assert bb.evaluate(log, 0).supported


def test_it_declines_few_rounds_few_events_and_propensities_that_cannot_be():
    log = uniform_log(4000, lambda y, arm, rng: rng.random(4000) < 0.02 * arm)
    assert "effective events" in declined(log, 0).reason.item()
    assert "effective sample" in declined(log.isel(time=slice(12)), 1).reason.item()
    assert "look too small" in declined(log.assign(propensity=log.propensity / 2), 1).reason.item()


def test_rare_clicks_get_an_interval_like_the_exact_one():
    log = uniform_log(4000, lambda y, arm, rng: rng.random(4000) < 0.01, features=0)
    found, own = bb.evaluate(log, 0), log.reward[log.action == 0]
    exact = stats.beta(own.sum() + 0.5, len(own) - own.sum() + 0.5).interval(0.9)
    np.testing.assert_allclose([found.lower, found.upper], exact, atol=0.4 * found.se.item())
    assert found.upper - found.value > 1.1 * (found.value - found.lower)


def test_rare_clicks_under_uneven_weights_are_covered():
    """The heaviest rounds seldom hold a click, so the scores' own spread is usually too small."""
    rng, held = np.random.default_rng(0), []
    propensities = 0.8 ** np.arange(25) / (0.8 ** np.arange(25)).sum()
    for _ in range(200):
        arm = rng.choice(25, 3000, p=propensities)
        log = make_log(np.ones((3000, 1)), arm, rng.random(3000) < 0.02, np.arange(25))
        found = bb.evaluate(log.assign(propensity=("time", propensities[arm])), "uniform")
        held += [found.lower < 0.02 < found.upper] * found.supported.item()
    assert len(held) > 100
    assert np.mean(held) > 0.9 - 3 * np.sqrt(0.09 / len(held))


@pytest.mark.parametrize(
    ("spoil", "target", "message"),
    [
        (lambda log: log.drop_vars("propensity"), "a", "has no propensity"),
        (
            lambda log: log.assign(propensity=log.propensity.where(log.time != 7)),
            "a",
            "missing at time 7$",
        ),
        (
            lambda log: log.assign(propensity=log.propensity.where(log.time > 2, 0)),
            "a",
            r"\(0, 1\] at time 1, 2$",
        ),
        (lambda log: log, "z", "one of the arms: 'a', 'b', 'c'"),
        (lambda log: log, [0.5, 0.6, 0], "add up to 1"),
        (lambda log: log, [0.5, 0.5], r"shape \(2,\)"),
        (lambda log: log, lambda y: "z", "none of the arms"),
        (lambda log: log, bb.Oracle(), "not a fixed policy"),
    ],
)
def test_bad_input_names_its_cause(log, spoil, target, message):
    with pytest.raises(ValueError, match=message):
        bb.evaluate(spoil(outside(log)), target)


def test_a_simulated_log_that_was_cut_or_edited_is_not_replayed(log):
    with pytest.raises(ValueError, match="cannot be replayed"):
        bb.evaluate(log.isel(time=slice(100, None)), "a")
    with pytest.raises(ValueError, match="was the log edited"):
        bb.evaluate(log.assign(reward=-log.reward), "a")


def changed(log, old, new):
    """The log as if today's rule were not the one that played it."""
    name = "policy" if "policy" in log.attrs else "policies"
    assert old in log.attrs[name]
    return log.assign_attrs({name: log.attrs[name].replace(old, new)})


def test_a_run_that_another_rule_played_is_not_weighted_by_today_s(log):
    other = changed(log, '"explore": 1.0', '"explore": 0.9')
    with pytest.raises(ValueError, match="cannot be rebuilt"):
        bb.evaluate(other, "a")
    with pytest.raises(ValueError, match="cannot be rebuilt"):
        bb.Agent.from_log(other, before=1400)
    with pytest.warns(UserWarning, match="first 1,500 rounds' probabilities cannot be rebuilt"):
        assert bb.Agent.from_log(other).past_probabilities().isnull().all()


def test_an_agent_that_another_rule_played_keeps_its_propensities():
    agent, rng = bb.Agent(["a", "b"], 1, bb.Thompson(floor=0.1), seed=0), np.random.default_rng(0)
    for _ in range(300):
        agent.update(agent.choose(rng.normal(size=1)).id, rng.normal())
    log = agent.log()
    later = bb.Agent.from_log(other := changed(log, '"explore": 1.0', '"explore": 0.5'))
    xr.testing.assert_equal(later.log(), log)
    found, stored = bb.evaluate(other, "a"), bb.evaluate(log.drop_attrs(), "a")
    xr.testing.assert_identical(found, stored)
    decision = later.choose([0.0])
    with pytest.warns(UserWarning, match="first 300 rounds"):
        np.testing.assert_allclose(later.past_probabilities()[-1], decision.probabilities)


def test_the_command(log, tmp_path, capsys):
    log = outside(log)
    frame = (
        log[["action", "reward", "propensity"]]
        .to_dataframe()
        .assign(y1=log.y[:, 1], y2=log.y[:, 2])
    )
    frame.to_csv(tmp_path / "log.csv")
    command = [
        "evaluate",
        str(tmp_path / "log.csv"),
        "--arm",
        "action",
        "--features",
        "y*",
        "--out",
        str(tmp_path),
    ]
    assert main([*command, "--target", "A", "--baseline", "uniform", "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["upper"] == pytest.approx(bb.evaluate(log, "a", baseline="uniform").upper.item())
    assert bb.load(record["results"]).value == record["value"]
    assert main([*command, "--target", "nobody"]) == 2


def test_the_open_bandit_data(data):
    logs = {
        name: bb.read_log(
            data / "obd" / name / "men" / "men.csv.gz", "item_id", "click", [], "propensity_score"
        )
        for name in ("bts", "random")
    }
    found = bb.evaluate(logs["bts"], "uniform")
    print(
        found[["estimate", "estimate_lower", "estimate_upper"]].to_pandas(),
        found.ess.item(),
        found.reason.item(),
    )
    np.testing.assert_allclose(found.estimate[1:3], [0.0030086, 0.0031894], atol=1e-7)
    assert found.lower < logs["random"].reward.mean() < found.upper
