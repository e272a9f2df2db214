"""Rounds that are alike: a unit's, copies, those with equal features, and those close in time."""

import numpy as np
import pandas as pd
import pytest
from conftest import surveyed
from hypothesis import given
from hypothesis import strategies as st

import bayesbandit as bb


def people(seed, between, count=150, rounds=3000, own_features=False):
    """`between` is the share of the noise's variance that lies between people."""
    rng = np.random.default_rng(seed)
    user = rng.integers(count, size=rounds)
    x = rng.normal(size=count)[user] if own_features else rng.normal(size=rounds)
    noise = between**0.5 * rng.normal(size=count)[user]
    noise += rng.normal(0, (1 - between) ** 0.5, rounds)
    frame = pd.DataFrame({"arm": rng.integers(2, size=rounds), "x": x, "user": user})
    return frame.assign(reward=x + noise)


INDEPENDENT = bb.Belief(units=False)


def read(frame, features=("x",), **options):
    return bb.read_log(frame, features=features, **options)


def found(log):
    survey = surveyed(log)
    return [each.cause for each, _ in survey.corrections] + [
        each.finding.cause for each in survey.dependence
    ]


def test_alike_rounds_are_named_and_independent_ones_pass():
    result = bb.compare(read(people(0, 0.3)), INDEPENDENT, seed=0)
    assert (result.verdict, result.cause) == ("inadequate", "repeated_units")
    assert "the column 'user' as the unit" in result.summary
    assert "unit_sd" in result.fit.posterior
    # Kish's design effect: a round shares its person and arm with ten others, on average.
    inflation = result.coefficients.unit_inflation
    np.testing.assert_allclose(inflation, [[np.sqrt(1 + 10 * 0.3), 1]] * 2, rtol=0.25)
    np.testing.assert_allclose(result.coefficients.sd_ratio[:, 0], 0.5, rtol=0.25)
    assert bb.compare(read(people(0, 0)), seed=0).verdict == "adequate"


def test_the_sandwich_is_liang_and_zeger_s():
    frame = people(0, 0.3, rounds=6000)
    survey = surveyed(read(frame))
    excess = survey.sandwich.clustered(survey.units.group).value
    for arm, rows in frame.groupby("arm"):
        y = np.column_stack([np.ones(len(rows)), rows.x])
        u = (
            np.linalg.pinv(y).T
            * (rows.reward - y @ np.linalg.lstsq(y, rows.reward)[0]).values[:, None]
        )
        ratio = (pd.DataFrame(u).groupby(rows.user.values).sum() ** 2).sum() / (u**2).sum(0)
        np.testing.assert_allclose(1 + excess[arm, :2], ratio, rtol=1e-3)


def test_a_posterior_that_allows_for_units_holds():
    closed = bb.posterior(log := read(people(0, 0.3)), INDEPENDENT)
    wide = bb.Approximation(closed.eta_mean, closed.eta_sd**2 * [4, 1])
    assert bb.compare(log, wide, seed=0).verdict == "adequate"


@pytest.mark.parametrize("count", [5, 40, 2000])
def test_independent_rounds_seldom_raise_the_alarm(count):
    alarms = [bool(found(read(people(seed, 0, count, 1000)))) for seed in range(150)]
    assert sum(alarms) <= 8  # At a level of 1.5% in all, more has a chance of 1 in 2,000.


@pytest.mark.parametrize("unit", [None, False])
@pytest.mark.parametrize("count", [20, 150])
def test_dependence_is_not_taken_for_a_bend(count, unit):
    logs = (read(people(seed, 0.4, count, own_features=True), unit=unit) for seed in range(20))
    assert sum(found(log) == ["repeated_units"] for log in logs) >= 18


def test_a_bend_in_a_feature_that_repeats_is_not_taken_for_dependence():
    frame = people(0, 0, 60, own_features=True)
    bent = frame.assign(reward=frame.reward + np.abs(frame.x))
    assert set(found(read(bent, unit=False))) == {"nonlinear_mean"}


def test_too_few_units_are_no_proof():
    result = bb.compare(read(people(0, 0, count=3), unit="user"), seed=0)
    assert (result.intervals, result.cause) == ("unknown", "too_few_units")


@pytest.mark.parametrize("features", [["x"], []])
@pytest.mark.parametrize("share", [1, 0.6])
def test_copies_are_found_wherever_they_stand(features, share):
    frame = people(0, 0, rounds=1500)
    twice = pd.concat([frame, frame.sample(frac=share, random_state=0)])
    shuffled = twice.sample(frac=1, random_state=1)
    assert found(read(shuffled, features, unit=False)) == ["duplicated_rows"]


def test_copies_of_clicks_with_only_categories_are_found():
    frame = people(0, 0).assign(x=lambda f: (f.user % 6).astype(str), reward=lambda f: f.reward > 1)
    log = read(pd.concat([frame, frame]), categorical=["x"], unit=False)
    assert found(log) == ["duplicated_rows"]


@given(st.integers(0, 2**32), st.sampled_from([0.01, 0.3, 3]), st.integers(1, 30))
def test_chance_ties_are_not_copies(seed, step, levels):
    frame = people(seed, 0, rounds=1000)
    frame = frame.assign(x=frame.user % levels, reward=(frame.reward / step).round() * step)
    assert "duplicated_rows" not in found(read(frame, unit=False))


def test_a_log_sorted_by_reward_has_no_time_to_test():
    result = bb.compare(read(people(0, 0).sort_values("reward"), unit=False), seed=0)
    assert result.verdict == "adequate"
    assert "sudden and steady drift: the rows are sorted by reward" in result.untested


def test_no_report_shows_an_identifier(tmp_path):
    frame = people(0, 0.3).assign(user=lambda f: "person-" + f.user.astype(str))
    for unit in (None, "user"):
        result = bb.compare(read(frame, unit=unit), seed=0)
        bb.write_report(result, tmp_path / "report.html")
        shown = (tmp_path / "report.html").read_text("utf-8") + repr(result) + str(result.to_dict())
        assert "person-" not in shown


def test_heartsteps(data):
    frame = pd.read_csv(data / "heartsteps.csv.gz").query("available == 1")
    log = bb.read_log(frame, "send", "log_steps_after", ["log_steps_before"])
    result = bb.compare(log, INDEPENDENT, seed=0)
    assert (result.intervals, result.cause) == ("fail", "repeated_units")
    effect = result.rewards.reference_mean.diff("arm").mean()
    assert effect == pytest.approx(0.131, abs=0.034)  # half the published standard error
    assert result.remedy.takes_units
