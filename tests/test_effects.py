"""Effects for each unit, and for each unit and arm, each checked by an independent route."""

import arviz as az
import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from conftest import regression_log, within_monte_carlo_error
from pytensor.graph import ancestors
from scipy import integrate, special, stats
from test_models import GIVEN_Y, PYTHON, jacobian, noisy, plain_point

import bayesbandit as bb
from bayesbandit.logs.schema import unpack
from bayesbandit.offline.effects import density
from bayesbandit.offline.fast.pilot import Pilot
from bayesbandit.offline.model import declare
from bayesbandit.offline.problem import Problem
from bayesbandit.offline.results.predictions import Predictions, problem_of
from bayesbandit.offline.sampling.nuts import Graph

QUIET = {"seed": 0, "progress": False}
SDS = "unit_sd", "unit_arm_sd"


def people(rounds=3000, count=100, sds=(0.7, 0.4), pay=None, user=None, arm=None):
    rng = np.random.default_rng(0)
    user = rng.integers(count, size=rounds) if user is None else user
    arm, x = rng.integers(2, size=rounds) if arm is None else arm, rng.normal(size=rounds)
    signal = 0.3 * arm + 0.5 * x + rng.normal(0, sds[0], rounds)[user]
    signal += rng.normal(0, sds[1], (rounds, 2))[user, arm]
    reward = pay(signal, rng) if pay else rng.normal(signal)
    frame = pd.DataFrame({"arm": arm, "x": x, "reward": reward, "user": [f"p{u}" for u in user]})
    return bb.read_log(frame, features=["x"], unit="user")


def small(reward, rounds=24):
    labels = np.random.default_rng(1).choice(["a", "b", "c", "d", ""], rounds)
    return regression_log(rounds, reward).assign(unit=("time", labels))


def covariance(log, unit_sd, unit_arm_sd, noise_sd):
    """Of all rewards, written out in full."""
    unit, arm = log.unit.values, log.action.values
    same = (unit[:, None] == unit) & (unit != "") | np.eye(len(unit), dtype=bool)
    return same * (unit_sd**2 + unit_arm_sd**2 * (arm[:, None] == arm)) + np.diag(noise_sd**2)


def healthy_and_near(tree, **truth):
    assert not tree.attrs["problems"]
    for name, value in truth.items():
        draws = tree.posterior[name]
        gap = abs(draws.mean(("chain", "draw")) - np.array(value))
        assert (gap < 4 * draws.std(("chain", "draw"))).all(), name


@pytest.fixture(scope="module")
def fitted():
    return bb.fit(people(), **QUIET)


def interpreted(target):
    """The log density, and all that it keeps, with no compiling and no scaling of the point."""
    free = {name: pt.tensor(shape=centre.shape) for name, (centre, _) in target.guess.items()}
    graph = Graph({name: pt.as_tensor(np.array(v)) for name, v in target.data.items()}, free)
    target.declare(graph, target.form)
    effects = {v.name: v for v in ancestors(graph.terms) if v.name in ("unit_z", "unit_arm_z")}
    outputs = graph.kept | effects | {"logp": pt.add(*graph.terms)}
    function = pytensor.function([*free.values()], [*outputs.values()], pytensor.Mode("py", None))
    centres = [centre for centre, _ in target.guess.values()]
    ends = np.cumsum([centre.size for centre in centres])[:-1]

    def evaluate(point):
        parts = (
            c + 0.3 * p.reshape(c.shape)
            for c, p in zip(centres, np.split(point, ends), strict=True)
        )
        return dict(zip(outputs, function(*map(np.asarray, parts)), strict=True))

    return evaluate


CASES = {name: case for name, case in GIVEN_Y.items() if name != "conjugate"}
CASES["partial t"] = noisy, {"family": "student_t", "pooling": "partial", "trim": True}


@pytest.mark.parametrize("case", CASES)
def test_the_fast_density_is_the_plain_models(case):
    """With forgetting weights. Where the effects are integrated out, the plain density is quadratic
    in them, so Laplace's method on it is exact."""
    reward, options = CASES[case]
    log = small(reward).assign(forgetting_weight=("time", np.linspace(0.4, 1, 24)))
    pilot = Pilot(problem := Problem(unpack(log), bb.Reference(**options)))
    target, model = density.build(pilot), declare(problem)
    evaluate, effects = interpreted(target), [model["unit_z"], model["unit_arm_z"]]
    weighted = problem.rows.weights @ model.logp(model["r"], sum=False)[0]
    logp = model.compile_fn(model.varlogp + weighted, inputs=model.value_vars, **PYTHON)

    def to_plain(point):
        kept = evaluate(point)
        sampled = {v.name: kept[v.name] for v in effects if v.name in kept}
        return plain_point(pilot, kept) | {f"{n}_log__": np.log(kept[n]) for n in SDS} | sampled

    def plain_logp(point):
        if not pilot.exact:
            return logp(point)
        count = problem.units.count

        def at(z):
            return logp(point | {"unit_z": z[:count], "unit_arm_z": z[count:]})

        zero = np.zeros(count + problem.units.cells)
        slope, curve = jacobian(at, zero, 1), -jacobian(lambda z: jacobian(at, z, 1), zero, 1)
        return at(zero) + (slope @ np.linalg.solve(curve, slope) - np.linalg.slogdet(curve)[1]) / 2

    gaps = []
    for point in np.random.default_rng(0).normal(size=(2, target.size)):
        change = jacobian(lambda p: np.concatenate(list(to_plain(p).values()), axis=None), point)
        plain = plain_logp(to_plain(point)) + np.linalg.slogdet(change)[1]
        gaps.append(plain - evaluate(point)["logp"])
    assert np.ptp(gaps) < 1e-5  # Densities are equal up to a constant.


def test_the_draws_are_those_of_the_dense_normal_model():
    """Given the three SDs all is normal, so importance sampling from their priors is enough."""
    log, rng, count = people(40, 6), np.random.default_rng(0), 20_000
    tree = bb.fit(log, pooling="shared", **QUIET)
    problem = problem_of(tree)
    prior = problem.location
    sds = np.abs(rng.normal(0, problem.effect_scale, (2, count)))
    noise = rng.lognormal(np.log(problem.typical_scale), problem.log_scale_sd, count)
    parts = np.array([covariance(log, a, b, np.full(40, c)) for a, b, c in np.eye(3)])
    loadings = prior.design @ prior.factor.T * prior.stretch
    cov = np.tensordot(np.vstack([sds, noise]).T ** 2, parts, 1) + loadings @ loadings.T
    residual = problem.r - prior.design @ prior.mean[0]
    solved = np.linalg.solve(cov, residual)
    weight = special.softmax(-(solved @ residual + np.linalg.slogdet(cov)[1]) / 2)
    eta = prior.mean + prior.stretch * solved @ loadings @ prior.factor
    posterior = tree.posterior.to_dataset().isel(arm=0, feature=0)
    for name, values in zip([*SDS, "residual_sd", "eta"], [*sds, noise, eta[:, 0]], strict=True):
        mean = weight @ values
        error = np.hypot(np.linalg.norm(weight * (values - mean)), az.mcse(posterior)[name])
        assert abs(posterior[name].mean() - mean) < 4.5 * error


def test_known_sds_are_found(fitted):
    healthy_and_near(
        fitted, unit_sd=0.7, unit_arm_sd=0.4, residual_sd=1, eta=[[0, 0.5], [0.3, 0.5]]
    )
    assert set(fitted.posterior.dims) == {"chain", "draw", "arm", "feature"}
    assert "effects for each unit, and for each unit and arm" in str(problem_of(fitted).reference)
    clicks = bb.fit(
        people(1000, 50, pay=lambda s, rng: 1.0 * (rng.logistic(size=len(s)) < s)),
        family="bernoulli",
        **QUIET,
    )
    healthy_and_near(clicks, unit_sd=0.7, unit_arm_sd=0.4, eta=[[0, 0.5], [0.3, 0.5]])
    assert Predictions.of(problem_of(clicks), clicks).link is None


def test_sds_that_are_zero_or_known_only_together():
    healthy_and_near(bb.fit(people(sds=(0, 0)), **QUIET), unit_sd=0, unit_arm_sd=0)
    user = np.arange(3000) % 100
    tree = bb.fit(people(user=user, arm=user % 2), **QUIET)
    tree["posterior"]["total"] = np.hypot(tree.posterior.unit_sd, tree.posterior.unit_arm_sd)
    healthy_and_near(tree, total=np.hypot(0.7, 0.4))
    # The data say nothing about the split, so it keeps its prior: a uniform angle.
    angle = np.arctan2(tree.posterior.unit_sd, tree.posterior.unit_arm_sd)
    assert within_monte_carlo_error(angle, np.pi / 4, np.pi / 2 / 12**0.5)


def test_a_messy_log_and_its_file(tmp_path):
    user = np.concatenate([np.zeros(600, int), np.arange(1, 401), 401 + np.arange(300) % 60])
    log = people(1300, user=user)
    log["unit"] = log.unit.where((user < 1) | (user > 200), "")
    tree = bb.fit(log, **QUIET)
    healthy_and_near(tree, unit_sd=0.7, unit_arm_sd=0.4)
    assert tree.log_likelihood.sizes["unit_index"] == 461
    bb.save(tree, tmp_path / "fit.nc")
    again = bb.load(tmp_path / "fit.nc")
    assert problem_of(again).reference.units is True
    for group in ("posterior", "log_likelihood", "posterior_predictive"):
        assert again[group].to_dataset().equals(tree[group].to_dataset())


@pytest.mark.parametrize("options", [{}, {"noise_by": "y1"}])
def test_a_units_likelihood_is_the_dense_normal(options):
    log = small(noisy)
    rows = (problem := Problem(unpack(log), bb.Reference(**options))).rows
    eta, noise, slope = np.array([[3, 0, 1], [2, 1, 0.0]]), np.array([0.5, 2]), np.full((2, 2), 0.3)
    draw = {
        "eta": eta,
        "residual_sd": noise,
        "noise_slope": slope,
        "unit_sd": 0.8,
        "unit_arm_sd": 0.6,
    }
    model = Predictions(problem, {name: np.array([value]) for name, value in draw.items()})
    found = model.logpdf(rows.chosen, rows.action, problem.round, problem.r, problem.units.of_round)
    sd = noise[rows.action] * (np.exp(problem.second.design @ slope[0]) if options else 1)
    cov, residual = (
        covariance(log, 0.8, 0.6, sd),
        problem.r - np.vecdot(rows.chosen, eta[rows.action]),
    )
    members = (problem.units.of_round == unit for unit in range(problem.units.count))
    exact = [stats.multivariate_normal(cov=cov[m][:, m]).logpdf(residual[m]) for m in members]
    np.testing.assert_allclose(found[0], exact, rtol=1e-8)


@pytest.mark.parametrize("case", ["bernoulli", "counts", "own prior", "skew", "gamma"])
@pytest.mark.parametrize("sds", [(0.8, 0.6), (2.0, 0.1)])
def test_other_families_integrals_are_those_of_a_fine_grid(case, sds):
    reward, options = GIVEN_Y[case]
    problem = Problem(unpack(small(reward, 60)), bb.Reference(**options))
    pilot, rows, family = Pilot(problem), problem.rows, problem.family
    draw = {"eta": pilot.coefficients["location"], "amount": pilot.coefficients.get("second", 0)}
    draw |= dict(zip(SDS, sds, strict=True)) | {"nu": pilot.values.nu, "skew": pilot.values.skew}
    draw |= {family.scale: np.exp(pilot.free["scale"])} if family.scale else {}
    model = Predictions(problem, {name: np.array([value]) for name, value in draw.items()})
    where, unit = (rows.chosen, rows.action, problem.round), problem.units.of_round

    def moved(effect):
        return pilot.values._replace(location=pilot.values.location + effect)

    z = np.linspace(-7, 7, 141)
    log_mass = special.log_softmax(-(z**2) / 2)
    each = family.logpdf(problem.r, moved((sds[0] * z[:, None] + sds[1] * z)[..., None]))
    exact = []
    for one in range(problem.units.count):
        cells = (each[..., (unit == one) & (rows.action == arm)].sum(-1) for arm in (0, 1))
        given_unit = sum(special.logsumexp(cell + log_mass, 1) for cell in cells)
        exact.append(special.logsumexp(given_unit + log_mass))
    np.testing.assert_allclose(model.logpdf(*where, problem.r, unit)[0], exact, atol=0.02)
    mean = integrate.quad_vec(
        lambda z: family.mean(moved(np.hypot(*sds) * z)) * stats.norm.pdf(z), -12, 12
    )[0]
    np.testing.assert_allclose(model.mean(*where)[0], mean, rtol=1e-4)


def test_predicted_rewards_share_their_units_effects(fitted):
    log, posterior = people(), fitted.posterior
    first = np.flatnonzero(log.unit == log.unit[0])  # These lie on many pages.
    some = log.isel(time=first)
    eta = posterior.eta.sel(arm=some.action)
    mean = (eta * some.y).sum("feature").transpose("chain", "draw", "time").values
    residual = (fitted.posterior_predictive.r.isel(time=first).values - mean).reshape(4000, -1)
    sds = [float((posterior[name] ** 2).mean() ** 0.5) for name in SDS]
    noise = (posterior.residual_sd**2).mean(("chain", "draw")).sel(arm=some.action).values ** 0.5
    cov = covariance(some, *sds, noise)
    error = np.sqrt((np.outer(cov.diagonal(), cov.diagonal()) + cov**2) / 4000)
    assert (abs(residual.T @ residual / 4000 - cov) < 4.5 * error).all()


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")  # of the model that is wrong
def test_loo_leaves_out_whole_units(fitted):
    log = people()
    plain = bb.fit(log, units=False, **QUIET)
    scores = {"effects": bb.loo(fitted, False), "none": bb.loo(plain, False)}
    assert az.compare(scores).index[0] == "effects"
    summed = plain.log_likelihood.r.groupby(
        log.unit.copy(data=pd.factorize(log.unit.values)[0])
    ).sum()
    plain["log_likelihood"] = summed.to_dataset()
    assert scores["none"].elpd == pytest.approx(az.loo(plain).elpd, abs=0.1)
    assert all(s.elpd_i.unit_index.values.tolist() == list(range(100)) for s in scores.values())

    # One unit's score, against a fit that has not seen it.
    mine = (log.unit == log.unit[0]).values
    rest, held = bb.fit(log.isel(time=~mine), **QUIET).posterior, log.isel(time=mine)
    draws = (
        rest.to_dataset().sel(arm=held.action).stack(s=("chain", "draw")).isel(s=slice(0, None, 4))
    )
    columns = [(draws.eta * held.y).sum("feature"), *(draws[n] for n in (*SDS, "residual_sd"))]
    densities = np.array([
        stats.multivariate_normal(mean, covariance(held, *sds)).pdf(held.reward.values)
        for mean, *sds in zip(*(c.transpose("s", ...).values for c in columns), strict=True)
    ])  # fmt: skip
    error = densities.std() / densities.mean() * np.sqrt(1 / 1000 + 1 / 2000)
    assert abs(scores["effects"].elpd_i[0] - np.log(densities.mean())) < 4.5 * error


def test_when_there_are_effects():
    def problem(log, **options):
        return Problem(unpack(log), bb.Reference(**options))

    log, once = people(), people(user=np.arange(3000))
    assert problem(log).reference.units is True
    assert problem(log, units=False).effects_are_quick
    assert "unit_sd" not in bb.build_model(log, units=False).named_vars
    for without in (log.drop_vars("unit"), once, log.assign(unit=("time", [""] * 3000))):
        assert problem(without).reference.units is problem(without).effects_are_quick is False
        with pytest.raises(bb.InputError, match="some unit has two rounds"):
            bb.fit(without, units=True)
    for options in ({"family": "conjugate"}, {"sensor": bb.MeasurementError([0.1])}):
        assert problem(log, **options).reference.units is False
        with pytest.raises(bb.InputError, match="cannot have"):
            bb.Reference(units=True, **options)
    with pytest.raises(bb.InputError, match="True or False"):
        bb.Reference(units="user")


def test_a_reward_that_is_copied_to_all_of_a_units_rounds_is_refused():
    log = people(300, 20)
    with pytest.raises(bb.InputError, match=r"same reward.*units=False"):
        bb.fit(log.assign(reward=("time", pd.factorize(log.unit.values)[0] / 7)))


def test_too_many_effects_are_refused():
    log = regression_log(300_000, noisy).assign(unit=("time", np.arange(300_000) // 3))
    assert not Problem(unpack(log), bb.Reference(units=False)).effects_are_quick
    with pytest.raises(bb.InputError, match=r"minutes.*units=False"):
        bb.fit(log, family="student_t")
    with pytest.raises(bb.InputError, match=r"memory.*units=False"):
        bb.fit(people(count=1500), family="student_t", draws=10**7)


def test_heartsteps(data):
    frame = pd.read_csv(data / "heartsteps.csv.gz").query("available == 1")
    log = bb.read_log(frame, "send", "log_steps_after", ["log_steps_before"], unit="user")
    tree = bb.fit(log, **QUIET)
    # The people's mean residuals vary by their effects, and by the noise in each mean.
    line = np.polyfit(frame.log_steps_before, frame.log_steps_after, 1)
    by_user = (frame.log_steps_after - np.polyval(line, frame.log_steps_before)).groupby(frame.user)
    healthy_and_near(tree, unit_sd=np.sqrt(by_user.mean().var() - (by_user.sem() ** 2).mean()))
