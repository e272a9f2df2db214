"""The three answers, held against what is measured where the truth is known."""

import numpy as np
import pytest
from conftest import regression_log, surveyed
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import bayesbandit as bb
from bayesbandit.checks.pending import Pending
from bayesbandit.checks.shape_free.excess import Excess
from bayesbandit.logs.schema import unpack
from benchmarks.study import played, tables, truth

KINDS = played.KINDS | tables.KINDS


def judged(name, rounds, seed=0):
    case = KINDS[name].make(seed, rounds, 1.0)
    return case, bb.compare(case.log, seed=seed, progress=False, **case.options)


@pytest.mark.parametrize(
    ("name", "rounds", "intervals", "cause", "named"),
    [
        ("A shock to each arm on each of 30 days", 3000, "fail", "time_shocks", "stretch"),
        ("A product of two of 17 indicators", 3000, "fail", "nonlinear_mean", "'x3 × x11'"),
        ("Arms of 15 rows, all with one bend", 600, "fail", "nonlinear_mean", "'x0'"),
        ("Logistic clicks at 10%", 12_000, "fail", "wrong_link", "a logit link"),
        ("Durations with a log-linear mean", 3000, "fail", "wrong_link", "a log link"),
        ("Every coefficient drifts steadily", 12_000, "fail", "drift", "steadily"),
        ("One arm's zeros are pending more often", 3000, "unknown", "pending_rewards", "arm 0"),
        ("30 features and hardly a row", 12, "unknown", "too_few_rounds", "too short"),
        ("0.5% clicks, 5 arms", 20_000, "unknown", "too_few_events", "arms have under"),
    ],
)
def test_a_fault_is_named(name, rounds, intervals, cause, named):
    result = judged(name, rounds)[1]
    assert (result.intervals, result.cause) == (intervals, cause)
    assert named in result.reason
    assert result.verdict != "adequate"


@pytest.mark.parametrize(
    ("name", "rounds"),
    [
        ("Laplace noise", 3000),
        ("Gamma noise", 3000),
        ("Ratings of 1 to 5", 3000),
        ("Shares between 0 and 1", 3000),
        ("Spend: 99% zeros, and a spike at the least price", 64_000),
        ("A tenth of the rewards pending, at random", 3000),
        ("A policy that follows the features; propensities given", 3000),
    ],
)
def test_an_ordinary_reward_is_adequate(name, rounds):
    result = judged(name, rounds)[1]
    assert (result.verdict, result.intervals, result.decisions) == ("adequate", "hold", "safe")
    assert result.reason.startswith("The 90% intervals hold, and the decisions")


def test_the_forecast_of_coverage_is_the_analytic_one():
    """With noise SD exp(b y), the slope's variance is 1 + 4 b² times what least squares claims."""
    log = regression_log(40_000, lambda y, arm, rng: rng.normal(0, np.exp(0.5 * y[:, 1])))
    covered = bb.compare(log, seed=0).coverage.coverage.mean("arm")
    expected = 2 * stats.norm.cdf(1.645 / np.sqrt(2)) - 1
    assert covered.sel(quantity="coefficient of y1") == pytest.approx(expected, abs=0.03)
    assert covered.sel(quantity="coefficient of y2") == pytest.approx(0.9, abs=0.01)


def test_the_waste_is_the_analytic_one():
    """A t has the variance ν / (ν − 2), and the information (ν + 1) / (ν + 3)."""
    log = regression_log(20_000, lambda y, arm, rng: rng.standard_t(5, len(y)))
    assert bb.compare(log, seed=0).wasted == pytest.approx(1 - 3 / 5 * 8 / 6, abs=0.05)


def test_the_loss_is_the_true_one():
    name = "The policy saw a hidden feature; propensities given"
    case, result = judged(name, 40_000)
    assert (result.decisions, result.cause) == ("costly", "confounding")
    assert result.reward_lost == pytest.approx(truth.measure(case)["loss"], rel=0.3)
    assert "of reward a round" in result.reason.split(". ")[0]


def test_a_tiny_bend_in_a_long_log_leaves_the_decisions_safe():
    result = judged("A bend of 0.02 noise SDs", 100_000)[1]
    assert (result.intervals, result.decisions) == ("fail", "safe")
    assert result.reward_lost < 1e-4


def test_nothing_that_is_quoted_turns_rare_payouts_around():
    for seed in range(8):
        result = judged("Rare large payouts in one of two arms", 1000, seed)[1]
        gaps = result.rewards[["reference_mean", "closed_mean"]].mean("time").diff("arm")
        assert gaps.reference_mean.item() == pytest.approx(gaps.closed_mean.item(), abs=0.02)
        assert result.verdict == "adequate"


def test_pending_shares_are_reported_and_many_withhold_adequate():
    table = tables.Table(0, 3000)
    late = table.rng.random(3000) < 0.5
    result = bb.compare(table.case(np.where(late, np.nan, table.noise())).log, seed=0)
    assert (result.intervals, result.decisions) == ("hold", "unknown")
    assert (result.verdict, result.cause) == ("inconclusive", "pending_rewards")
    shares = np.bincount(table.arm, late) / np.bincount(table.arm)
    np.testing.assert_allclose(result.pending.share, shares)
    assert result.to_dict()["pending_share"]["1"] == pytest.approx(shares[1])


def test_the_latest_rounds_may_wait_whichever_arm_they_went_to():
    table = tables.Table(0, 3000)
    table.arm[2000:] = 0
    late = table.rng.random(3000) < (np.arange(3000) - 2400) / 500
    log = table.case(np.where(late, np.nan, table.noise())).log
    assert Pending.of(log, rows := unpack(log)).unequal(rows) is None


def test_what_was_not_tested_is_listed():
    result = judged("Laplace noise", 500)[1]
    assert "products of two features (1)" in result.tested
    assert any("no propensities" in each for each in result.untested)
    assert any("the policy saw nothing" in each for each in result.assumed)
    assert judged("30 features and hardly a row", 2)[1].tested == ()


def test_a_product_is_found_among_thousands():
    def reward(y, arm, rng):
        return 0.25 * y[:, 17] * y[:, 90] * (2 * arm - 1) + rng.normal(size=len(y))

    survey = surveyed(regression_log(3000, reward, features=100))
    assert [term.about for term in survey.estimate.terms] == ["'y17 × y90'"]


def test_a_curve_of_many_features_together_is_called_a_link():
    def reward(y, arm, rng):
        return 3 * np.tanh(y[:, 1:].sum(1) / 2) + rng.normal(size=len(y))

    assert (
        surveyed(regression_log(5000, reward, features=12)).estimate.terms[0].cause == "wrong_link"
    )


def test_the_estimate_with_terms_is_the_joint_fit():
    log = regression_log(5000, lambda y, arm, rng: rng.normal(y[:, 1] * y[:, 2]))
    survey, y = surveyed(log), log.y.values
    for arm in (0, 1):
        design = survey.estimate.now(y[log.action == arm], arm)
        joint = np.linalg.lstsq(design, log.reward.values[log.action == arm])[0]
        np.testing.assert_allclose(survey.theta[arm], joint, atol=2e-3)


def test_the_fit_under_a_link_is_logistic_regression():
    log = regression_log(5000, lambda y, arm, rng: rng.random(5000) < expit(y[:, 1] - 1), arms=1)
    model = LogisticRegression(fit_intercept=False, tol=1e-8).fit(log.y, log.reward)
    theirs = bb.Approximation(model.coef_ + 0.05, np.ones(3), "logit").matched(unpack(log))
    np.testing.assert_allclose(surveyed(log, theirs).theta, model.coef_, atol=3e-3)


@given(st.floats(1, 500), st.floats(0, 3))
def test_an_excess_of_squares_is_a_chi_squared(dof, value):
    excess = Excess.of_squares(np.array(value), np.array(2 / dof))
    assert excess.p_value == pytest.approx(stats.chi2.sf(dof * (1 + value), dof), rel=1e-6)


@given(st.integers(0, 1000), st.integers(-30, 30), st.integers(-30, 30))
def test_units_of_measure_change_no_finding(seed, of_reward, of_feature):
    log = regression_log(
        600, lambda y, a, rng: rng.normal(y[:, 1] ** 2, 1 + (y[:, 2] > 1) * 3), seed
    )
    scaled = log.assign(reward=log.reward * 10.0**of_reward, y=log.y * [1, 10.0**of_feature, 1])
    one, other = surveyed(log), surveyed(scaled)
    assert [t.detail for t in one.estimate.terms] == [t.detail for t in other.estimate.terms]
    assert len(one.inflations) == len(other.inflations)
