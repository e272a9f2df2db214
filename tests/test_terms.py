"""Formulas, and the columns that they make."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline

import bayesbandit as bb
from bayesbandit.logs.terms.expansion import Expansion

FEATURES = "intercept", "age", "city=Bern", "city=Rome", "visits made"


def names(formula):
    return Expansion.of(formula, FEATURES, 0).names


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (".", FEATURES),
        ("AGE + City - 1", FEATURES[1:4]),
        ("age * city", (*FEATURES[:4], "age:city=Bern", "age:city=Rome")),
        ("log(`visits made`) + I(age**2)", ("intercept", "log(visits made)", "age:age")),
        ("s(age, 3) + age", ("intercept", "age", "s(age)[1]", "s(age)[2]", "s(age)[3]")),
        ("C(city) + `city=Bern`:age", ("intercept", *FEATURES[2:4], "city=Bern:age")),
    ],
)
def test_a_formula_names_its_columns(formula, expected):
    assert tuple(names(formula)) == tuple(expected)


def test_each_number_gets_a_spline_and_no_category_does():
    assert {name.split("[")[0] for name in names("s(.)")} == {*FEATURES, "s(age)", "s(visits made)"}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("s(height)", "name 'height', but there are 'age', 'city'"),
        ("s(city)", "is a category"),
        ("reward ~ age", "right-hand side"),
        ("age +", "cannot read the terms"),
        ("exp(age)", "cannot read the term 'exp"),
        ("s(age, 10000)", "from 3 to 200"),
        ("(.)**9", "powers up to 3"),
        ("s(age, 200):s(`visits made`, 200)", "limit"),
        ("-1", "nothing to fit"),
    ],
)
def test_a_bad_formula_is_refused(formula, message):
    with pytest.raises(bb.InputError, match=message):
        names(formula)


def test_no_term_is_run(tmp_path):
    for formula in (f"I(open({str(tmp_path / 'ran')!r}, 'w'))", "{print(1)}", "s(age.__class__())"):
        with pytest.raises(bb.InputError, match="cannot read"):
            bb.Belief(terms=formula)
    assert not list(tmp_path.iterdir())


@given(st.integers(0, 2**32), st.integers(3, 20), st.sampled_from([1e-3, 0.5, 2]))
def test_a_spline_is_scipy_s(seed, size, step):
    x = (np.random.default_rng(seed).lognormal(size=(300, 1)) / step).round() * step
    expansion = Expansion.of(f"s(x, {size}) - 1", ["x"], -1).scaled_to(x)
    knots = expansion.basis.knots[1, : size + 3]
    inside = x[:, 0].clip(knots[0], knots[-1])
    expected = np.column_stack([inside, BSpline.design_matrix(inside, knots, 2).toarray()])
    np.testing.assert_allclose(expansion(x), expected, atol=1e-9)


def test_terms_with_much_data_are_least_squares_on_their_columns(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.uniform(20, 70, 20_000), "size": rng.integers(1, 4, 20_000)})
    frame = frame.assign(arm="a", city=rng.choice(["Oslo", "Bern"], 20_000, p=[0.7, 0.3]))
    bern = frame.city == "Bern"
    x = np.column_stack(
        [np.log(frame.age), bern, np.log(frame.age) * bern, np.eye(3)[frame["size"] - 1]]
    )
    frame["reward"] = x @ [1, 2, -1, 0, 3, 1] + rng.normal(size=20_000)
    log = bb.read_log(frame, features=["age", "size", "city"])
    bb.save(bb.posterior(log, bb.Belief(terms="log(age) * city + C(size)")), tmp_path / "closed.nc")
    closed = bb.load(tmp_path / "closed.nc")
    assert "C(size)=2" in closed.feature
    found = bb.predict(closed, frame[:50]).isel(arm=0)
    np.testing.assert_allclose(
        found["mean"], x[:50] @ np.linalg.lstsq(x, frame.reward)[0], atol=0.005
    )
    sd = np.sqrt(np.vecdot(x[:50] @ np.linalg.inv(x.T @ x), x[:50]))
    np.testing.assert_allclose(found.sd, sd, rtol=0.05)
    with pytest.raises(bb.InputError, match=r"log\(age\) needs values above 0"):
        bb.predict(closed, frame[:1].assign(age=0))


def test_a_spline_costs_little_where_the_truth_is_straight():
    def error(seed, terms):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({"x": rng.normal(size=2000), "arm": rng.integers(4, size=2000)})
        log = bb.read_log(frame.assign(reward=rng.normal(frame.x)), features=["x"])
        found = bb.predict(bb.posterior(log, bb.Belief(terms=terms)), frame)["mean"]
        return np.mean((found.values - frame.x.values[:, None]) ** 2)

    line, spline = (np.mean([error(seed, terms) for seed in range(40)]) for terms in (None, "s(x)"))
    assert spline < 1.75 * line  # With no shrinking, its 7 coefficients would make it 3.5.
