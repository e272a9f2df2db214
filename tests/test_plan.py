"""A plan against the textbook's sample size, and against running what it says."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from conftest import play, regression_log
from scipy.special import ndtr, ndtri

import bayesbandit as bb
from bayesbandit.evaluation.planning.question import Question
from bayesbandit.evaluation.planning.recommendation import recommendation
from bayesbandit.evaluation.planning.search import search
from bayesbandit.evaluation.planning.trial import Outcome, candidates
from bayesbandit.presentation.cli import main


def flat(*means, **options):
    """Arms with unit noise, and a feature that says nothing."""
    arms, sensor = list("abc")[: len(means)], bb.Sensor([[1.0]])
    mu = np.zeros((len(means), 1))
    return bb.World(sensor, mu, 1.0, arms=arms, common=True, intercept=means, **options)


def test_a_uniform_trial_needs_the_textbooks_rounds(tmp_path):
    result = bb.plan(flat(0, -0.3), bb.Uniform(), target="b", baseline="a", replicates=96, seed=0)
    one = result.squeeze()
    # The power of a z-test at those rounds, and the chance that the better arm is ahead
    z = 0.3 * np.sqrt(one.rounds.item()) / 2
    assert abs(ndtr(z - ndtri(0.95)) - 0.8) < 3 * one.power_se < 0.15
    assert one.best_arm == pytest.approx(ndtr(z), abs=0.04)
    assert one.reward_given_up == pytest.approx(0.15 * one.rounds.item(), rel=0.05)
    assert (
        result.effect == pytest.approx(-0.3) and f"{one.rounds.item():.0f}" in result.recommendation
    )
    bb.save(result, tmp_path / "plan.nc")
    xr.testing.assert_identical(bb.load(tmp_path / "plan.nc"), result)


def test_a_floor_buys_power_and_costs_reward():
    options = {"floors": [0, 0.08, 0.4], "replicates": 24, "horizon": 600, "seed": 0}
    result = bb.plan(flat(0, 0.7), {"_$ts$": bb.Thompson()}, **options)
    assert result.reached.values.tolist() == [False, True, True] and np.isnan(result.rounds[0])
    assert result.declined[0] > 0.5 and result.rounds[1] > result.rounds[2]
    per_round = result.reward_given_up / result.rounds_tried
    assert per_round[2] == pytest.approx(0.4 * 0.7, rel=0.2) and per_round[1] < per_round[2] / 2
    figure = bb.plot_plan(result)
    figure.draw_without_rendering()
    assert figure.axes[0].get_yticklabels()[0].get_text() == r" _\$ts\$, floor 0.4"


def test_a_batch_as_long_as_the_run_is_a_uniform_trial():
    options = {"batches": [1, 500], "replicates": 8, "horizon": 200, "power": 0.99, "seed": 0}
    result = bb.plan(flat(0, 0.4), bb.Thompson(floor=0.02), **options)
    per_round = result.reward_given_up / result.rounds_tried
    assert per_round[1] == pytest.approx(0.2, rel=0.1) and per_round[0] < 0.15


@pytest.mark.parametrize("start", [30, 1000, 50_000])
def test_the_search_finds_a_known_curve(start):
    def find(seed, ceiling=1.0):
        rng = np.random.default_rng(seed)

        def run(rounds, _):
            detected = rng.random() < ceiling * ndtr(np.sqrt(rounds) / 20 - ndtri(0.95))
            return Outcome(detected, False, True, rounds / 10)

        return search(run, 0.8, start, 10**5, 200, give_up=True)

    found, exact = pd.DataFrame(map(find, range(8))), (20 * (ndtri(0.95) + ndtri(0.8))) ** 2
    # One search has an error of 8%, and rounding up adds about 2%.
    assert found.reached.all() and found.rounds.mean() == pytest.approx(exact, rel=0.12)
    assert ((found.rounds_lower < exact) & (exact < found.rounds_upper)).sum() >= 5
    np.testing.assert_allclose(found.reward_given_up, found.rounds / 10)
    assert not find(0, ceiling=0.5).reached


def test_the_truth_is_the_populations_and_a_twins_own():
    crowd = Question.of(flat(0.5, 0.5, 0, units=3, unit_arm_sd=2), None, "c", 0.9, 0)
    assert crowd.overall.mean[:3] == pytest.approx([0.5, 0.5, 0], abs=0.02)
    assert [crowd.overall.is_best(arm) for arm in range(3)] == [True, True, False]
    twin = bb.World.from_log(regression_log(200, lambda y, arm, rng: rng.normal(0 * arm)), seed=0)
    question = Question.of(twin, 1, 0, 0.9, 0)
    for seed in range(3):  # `eta_true` comes from the replicate by another route.
        eta = play(twin, 10, seed=seed).eta_true.values @ twin.y[:, 0].mean(0)
        # Its rows are resampled, which moves a mean by about 0.012. Replicates differ by 0.1.
        assert question.truth(seed, 10).mean[:2] == pytest.approx(eta, abs=0.04)


def test_the_sentence_prefers_speed_only_if_it_is_cheap():
    def sentence(given_up, reached=True, effect_sd=0):
        table = {"rounds": [100, 900], "rounds_upper": [120, 990], "rounds_tried": [100, 900]}
        table |= {"reward_given_up": given_up, "best_arm": [0.9, 1], "power": [0.5, 0.6]}
        frame = pd.DataFrame(table, pd.Index(["fast", "slow"], name="policy"))
        result = (
            frame.assign(reached=reached).to_xarray().assign_attrs(effect=1, effect_sd=effect_sd)
        )
        return recommendation(result.assign_attrs(target="b", baseline="a", wanted_power=0.8))

    assert sentence([11, 10])["recommended"] == "fast"
    assert (
        "while 'fast' needs only 100 rounds but gives up 30" in sentence([30, 10])["recommendation"]
    )
    assert sentence([1, 1])["recommendation"].endswith("a reward of 1.")
    assert "only as 1 ± 0.3" in sentence([1, 1], effect_sd=0.3)["recommendation"]
    assert "the most is 60%, for 'slow'" in sentence([1, 1], False)["recommendation"]


def test_the_default_candidates():
    assert list(candidates(None, None, 1, 5)) == [
        "uniform", "thompson, floor 0.02", "thompson, floor 0.05", "thompson, floor 0.1",
    ]  # fmt: skip


@pytest.mark.parametrize(
    "options, message",
    [
        ({"target": "z"}, "one of the arms"),
        ({"target": "a", "baseline": "a"}, "not the target itself"),
        ({"target": "c", "baseline": "b"}, "so alike"),
        ({"power": 80}, "power must be"),
        ({"floors": [0.5]}, "cannot each get"),
        ({"batches": [0]}, "a batch size"),
        ({"policies": bb.Oracle()}, "cannot run live"),
        ({"horizon": 10**9}, "past the limit"),
        ({"batches": range(1, 200)}, "past the limit"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(bb.InputError, match=message):
        bb.plan(flat(0, 1, 1), **options)


def test_the_command_plans_from_a_log_and_from_its_saved_twin(tmp_path, capsys):
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=1000)
    frame = pd.DataFrame({"arm": arm, "x": rng.normal(size=1000), "reward": rng.normal(arm)})
    frame.to_csv(path := tmp_path / "log.csv", index=False)
    options = ["--target", "1", "--baseline", "0", "--policies", "uniform", "--replicates", "8"]
    out = tmp_path / "first"
    assert main(["plan", str(path), "--features", "x", *options, "--out", str(out)]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert bb.load(out / "plan.nc").recommendation in text and "It reproduces" in text
    assert (out / "plan.png").read_bytes().startswith(b"\x89PNG")

    again = ["plan", str(out / "twin.nc"), *options, "--out", str(tmp_path / "second")]
    assert main([*again, "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["recommendation"] in text and 20 <= record["candidates"]["uniform"]["rounds"] < 90
    assert main([*again, "--people", "5"]) == 2 and "holds a world" in capsys.readouterr().err
