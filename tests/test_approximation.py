"""Posteriors that another system computed, and predictions from any posterior."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from conftest import play
from scipy import integrate, stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import bayesbandit as bb
from bayesbandit.presentation.cli import main

NAMES = ["intercept", "u", "v"]


def table(reward, rounds=3000):
    """Two strongly correlated features."""
    rng = np.random.default_rng(0)
    u, arm = rng.normal(size=rounds), rng.integers(2, size=rounds)
    v = u + 0.3 * rng.normal(size=rounds)
    rewards = reward(0.5 * u - 0.8 * v * arm, rng)
    return pd.DataFrame({"arm": np.array(["a", "b"])[arm], "u": u, "v": v, "reward": rewards})


def as_log(frame):
    return bb.read_log(frame, features=["u", "v"])


@pytest.fixture(scope="module")
def log():
    return as_log(table(lambda s, rng: rng.normal(s)))


@pytest.fixture(scope="module")
def closed(log):
    return bb.posterior(log)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("prior", [bb.Prior(), bb.Prior.paper(0.3)])
def test_our_own_posterior_gets_the_same_verdict(prior, shared):
    log = play(bb.World.random(3, 4, 2, seed=0, shared=shared), 1000)
    closed, direct = bb.posterior(log, prior), bb.compare(log, prior, seed=0)
    for given in (closed, bb.Approximation(closed.eta_mean.values, closed.eta_cov.values)):
        result = bb.compare(log, given, seed=0)
        assert (result.verdict, result.direction) == (direct.verdict, direct.direction)
        xr.testing.assert_allclose(result.criteria.value, direct.criteria.value, atol=0.003)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda mean, cov, sd: (mean, cov / 4), "understated_variance"),
        (lambda mean, cov, sd: (mean, cov / 2), "understated_variance"),
        (lambda mean, cov, sd: (mean, cov * 4), "overstated_variance"),
        (lambda mean, cov, sd: (mean, sd**2), "dropped_correlations"),
        (lambda mean, cov, sd: (mean + 2 * sd, cov), "shifted_mean"),
    ],
)
def test_a_spoiled_posterior_is_inadequate(log, closed, spoil, cause):
    theirs = bb.Approximation(*spoil(closed.eta_mean, closed.eta_cov, closed.eta_sd))
    result = bb.compare(log, theirs, seed=0)
    assert (result.verdict, result.cause) == ("inadequate", cause)


def laplace(log, fit, weight):
    """Each arm's mode and inverse Hessian, under a weak prior."""
    means, covs = [], []
    for arm in log.arm.values:
        y, r = log.y.values[log.action == arm], log.reward.values[log.action == arm]
        means.append(fit(y, r))
        covs.append(np.linalg.inv((y.T * weight(y @ means[-1])) @ y + np.eye(3)))
    return np.array(means), np.array(covs)


def test_a_logistic_posterior_is_judged_on_its_own_scale(tmp_path):
    log = as_log(table(lambda s, rng: rng.random(len(s)) < expit(2 * s - 1)))
    model = LogisticRegression(fit_intercept=False, tol=1e-8)
    mean, cov = laplace(log, lambda y, r: model.fit(y, r).coef_[0], lambda s: expit(s) * expit(-s))
    result = bb.compare(log, bb.Approximation(mean, cov, link="logit"), seed=0)
    assert (result.verdict, result.reference) == ("adequate", "logistic regression")
    assert result.rewards.mass.mean() == pytest.approx(0.9, abs=0.03)
    diagonal = 1 / np.diagonal(np.linalg.inv(cov), 0, 1, 2)
    result = bb.compare(log, bb.Approximation(mean, diagonal, link="logit"), seed=0)
    assert (result.verdict, result.cause) == ("inadequate", "dropped_correlations")
    bb.save(result, tmp_path / "result.nc")
    assert bb.plot_densities(bb.load(tmp_path / "result.nc")).axes


@pytest.mark.parametrize(("spread", "verdict"), [(0.0, "adequate"), (0.8, "inadequate")])
def test_a_poisson_posterior_fails_on_overdispersed_counts(spread, verdict):
    from sklearn.linear_model import PoissonRegressor

    def counts(s, rng):
        return rng.poisson(
            np.exp(s + 1.5) * (rng.gamma(spread**-2, spread**2, len(s)) if spread else 1)
        )

    log, model = as_log(table(counts)), PoissonRegressor(alpha=0, fit_intercept=False, tol=1e-8)
    theirs = bb.Approximation(*laplace(log, lambda y, r: model.fit(y, r).coef_, np.exp), "log")
    assert bb.compare(log, theirs, seed=0).verdict == verdict


def test_labels_put_arms_and_features_in_order(log, closed):
    mean, cov = closed.eta_mean, closed.eta_cov
    by_arm = {arm: cov.sel(arm=arm).to_pandas() for arm in "ba"}
    forms = [
        (mean[::-1, ::-1].T, cov[:, [1, 0, 2], ::-1]),
        (mean.to_pandas().iloc[::-1].rename(columns=str.upper), by_arm),
        (mean, [cov.sel(arm=arm).to_pandas().iloc[::-1, ::-1] for arm in "ab"]),
        (mean.values.tolist(), cov.values.astype("float32")),
    ]
    for form in forms:
        predicted = bb.predict(bb.Approximation(*form), log)
        predicted = predicted.sel(arm=["a", "b"]) if "a" in predicted.arm else predicted
        np.testing.assert_allclose(predicted.sd, bb.predict(closed, log).sd, rtol=1e-4)
        found = bb.compare(log, bb.Approximation(*form), seed=0, draws=10).closed
        xr.testing.assert_allclose(found.eta_cov, cov, atol=1e-8)


MEAN = pd.DataFrame(np.zeros((2, 3)), ["a", "b"], NAMES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((3, 3)), np.ones((3, 3))), "has 3 arms, but the log has 2"),
        ((np.zeros((2, 2)), np.ones((2, 2))), "has 2 features, but the log has 3: 'intercept'"),
        ((MEAN.rename({"b": "c"}), np.ones(3)), "arms .* it lacks 'b', and the log lacks 'c'"),
        ((MEAN.rename(columns={"v": "w"}), np.ones(3)), "features .* it lacks 'v'"),
        ((MEAN, np.ones((2, 4, 4))), r"cov has shape \(2, 4, 4\)"),
        ((MEAN, (MEAN + 1).rename({"b": "c"})), "arms of cov are not those of mean"),
        ((MEAN, [np.eye(3), np.tri(3)]), "cov of arm 'b' is not symmetric"),
        ((MEAN, [np.eye(3), 2 - np.eye(3)]), "cov of arm 'b' is not positive semidefinite"),
        ((MEAN, [[1, 1, 1], [1, -1, 1]]), "not positive semidefinite"),
        ((MEAN * np.nan, np.ones(3)), "mean contains NaN"),
        ((np.zeros((2, 2)), [[2, 1], [1, 2]]), "each arm's variances or one covariance"),
        ((MEAN, np.ones(3), "probit"), "link must be one of"),
        ((MEAN, np.ones(3), "logit"), "logit link needs rewards from 0 to 1"),
    ],
)
def test_a_mismatch_is_named(log, arguments, message):
    with pytest.raises(bb.InputError, match=message):
        bb.compare(log, bb.Approximation(*arguments))


def test_the_command_checks_a_saved_posterior(log, closed, tmp_path, capsys):
    bb.save(log, tmp_path / "log.nc")
    bb.save(closed, tmp_path / "ours.nc")
    bb.save(
        bb.Approximation(closed.eta_mean.values, closed.eta_cov.values / 4), tmp_path / "narrow.nc"
    )
    np.savez(tmp_path / "bare.npz", mean=closed.eta_mean, cov=closed.eta_cov)
    turned = closed.isel(arm=[1, 0])
    entries = {"mean": turned.eta_mean.values.tolist(), "cov": turned.eta_cov.values.tolist()}
    (tmp_path / "named.json").write_text(json.dumps(entries | {"arms": ["b", "a"]}))
    (tmp_path / "typo.json").write_text(json.dumps(entries | {"lnk": "log"}))
    codes = {"ours.nc": 0, "narrow.nc": 1, "bare.npz": 0, "named.json": 0, "typo.json": 2}
    command = ["check", str(tmp_path / "log.nc"), "--strict", "--out", str(tmp_path), "--posterior"]
    assert {name: main([*command, str(tmp_path / name)]) for name in codes} == codes
    assert "Approximation(2 arms" in " ".join(capsys.readouterr().out.split())
    np.testing.assert_allclose(bb.load(tmp_path / "narrow.nc").cov, closed.eta_cov / 4, atol=1e-12)


def test_predictions_are_those_of_the_t_posterior(tmp_path):
    frame = table(lambda s, rng: rng.normal(s), 30).assign(city=["Oslo", "Oslo", "Bern"] * 10)
    closed = bb.posterior(bb.read_log(frame, features=["u", "city"]))
    new, y = pd.DataFrame({"City": ["Bern", "Oslo"], "u": ["50%", "-1"]}), [[1, 0.5, 1], [1, -1, 0]]
    sd = np.sqrt(np.einsum("tf,afg,tg->ta", y, closed.eta_cov, y))
    law = stats.t(closed.dof, y @ closed.eta_mean.values.T, sd * np.sqrt(1 - 2 / closed.dof.values))
    new.assign(u=[0.5, -1]).to_csv(tmp_path / "new.csv", index=False)
    bb.save(closed, tmp_path / "closed.nc")
    for form in (
        new,
        new.to_dict("records"),
        new.to_dict("list"),
        tmp_path / "new.csv",
        y,
        np.array(y)[:, 1:],
    ):
        found = bb.predict(bb.load(tmp_path / "closed.nc"), form, prob=0.8)
        assert found["mean"].dims == ("row", "arm")
        np.testing.assert_allclose(found.to_dataarray(), [law.mean(), sd, *law.interval(0.8)])
    with pytest.raises(ValueError, match="'Rome', which is not one of its levels"):
        bb.predict(closed, {"u": 0, "city": "Rome"})
    with pytest.raises(ValueError, match="'u' in row 0 is missing"):
        bb.predict(closed, {"u": None, "city": "Oslo"})


@pytest.mark.parametrize(("link", "inverse"), [("logit", expit), ("log", np.exp)])
@pytest.mark.parametrize("sd", [0.01, 2.0])
def test_through_a_link_the_mean_is_not_the_median(link, inverse, sd):
    found = bb.predict(bb.Approximation([-2.0], [sd**2], link), [[1.0]]).squeeze()

    def expect(f):
        return integrate.quad(lambda z: f(inverse(sd * z - 2)) * stats.norm.pdf(z), -15, 15)[0]

    mean = expect(lambda value: value)
    assert found["mean"] == pytest.approx(mean, rel=1e-6)
    assert found.sd == pytest.approx(np.sqrt(expect(lambda value: (value - mean) ** 2)), rel=1e-6)
    assert found.upper == pytest.approx(inverse(stats.norm.ppf(0.95, -2, sd)))


def test_predict_skips_the_empty_rows_of_a_file_and_no_others(tmp_path):
    theirs = bb.Approximation(pd.DataFrame({"intercept": [1.0], "age": 0.1}), np.eye(2))
    (path := tmp_path / "new.csv").write_text("age;note\n10;a\n\n;\n20;\n")
    np.testing.assert_allclose(bb.predict(theirs, path)["mean"], [[2], [3]])
    path.write_text("age;note\n10;a\n;b\n")
    for gap in (path, pd.DataFrame({"age": [10, None]})):
        with pytest.raises(bb.InputError, match="'age' in row 1 is missing"):
            bb.predict(theirs, gap)


@pytest.mark.parametrize("scale", [1, 0.25])
def test_a_diagonal_posterior_is_told_to_widen_only_if_correlations_would_not_do(
    log, closed, scale
):
    variances = scale / np.diagonal(np.linalg.inv(closed.eta_cov.values), 0, 1, 2)
    result = bb.compare(log, bb.Approximation(closed.eta_mean.values, variances), seed=0)
    assert result.causes == ("dropped_correlations", "understated_variance")[: 1 + (scale < 1)]
    assert "full covariance" in result.advice
    assert ("Widen it" in result.advice) == (scale < 1)
