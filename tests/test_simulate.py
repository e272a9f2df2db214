import _thread
import json
import threading
import tracemalloc

import numpy as np
import pytest
import xarray as xr
from conftest import play
from threadpoolctl import threadpool_info, threadpool_limits

import bayesbandit as bb
from bayesbandit.records import from_record
from bayesbandit.runtime import serial_blas

POLICIES = {"ts": bb.Thompson(), "uniform": bb.Uniform(), "oracle": bb.Oracle()}


def test_the_default_is_calibrated_and_algorithm_1_is_not():
    policies = {"default": bb.Thompson(), "paper": bb.Thompson(bb.Prior.paper(0.5))}
    runs = [
        bb.simulate(bb.World.random(5, 20, 10, 0.5, s), policies, 5000, 10, s) for s in range(20)
    ]
    held = sum(bb.coverage(run).coverage.sel(checkpoint=5000) for run in runs) / 20
    print(held.to_pandas())
    assert 0.87 < held.sel(policy="default") < 0.93
    assert 0.55 < held.sel(policy="paper") < 0.65


@pytest.mark.parametrize("options", [{}, {"context_law": "laplace", "common": True}])
def test_a_seed_fixes_the_result(options):
    world = bb.World.random(seed=0, **options)
    run = bb.simulate(world, POLICIES, 6000, 5, seed=3, threads=1)
    xr.testing.assert_identical(run, bb.simulate(world, POLICIES, 6000, 5, seed=3, threads=4))
    alone = bb.simulate(world, {"ts": bb.Thompson()}, 300, 2, seed=3, observations=True)
    np.testing.assert_array_equal(alone.action[0], run.action[0, :2, :300])
    assert (bb.simulate(world, POLICIES, 6000, 5, seed=4).reward != run.reward).all()


def test_policies_meet_the_same_draws():
    run = bb.simulate(bb.World.random(seed=0), POLICIES, 500, 2, seed=0)
    same = (run.action[0] == run.action[1]).values
    assert same.sum() > 100
    np.testing.assert_array_equal(run.reward.values[0][same], run.reward.values[1][same])


def test_regret_error_and_pulls_follow_from_the_log():
    world = bb.World.random(seed=0, arms=list("edcba"))
    log = play(world, 6000)
    value = (log.y * log.eta_true).sum("feature")
    np.testing.assert_allclose(log.regret, (value.max("arm") - value.sel(arm=log.action)).cumsum())
    np.testing.assert_allclose(log.error, np.linalg.norm(log.eta_mean.values - world.eta, axis=-1))
    np.testing.assert_array_equal(
        log.pulls.sel(checkpoint=200), (log.action[:200] == log.arm).sum("time")
    )


def test_thompson_lies_between_the_oracle_and_uniform():
    run = bb.simulate(bb.World.random(seed=0), POLICIES, 2000, 5, seed=0)
    ts, uniform, oracle = run.regret.isel(time=-1).mean("replicate").values
    assert 0 == oracle < ts < uniform / 2


def test_units_change_no_choice():
    base, units = bb.World.random(3, 4, 3, seed=0, context_law="laplace"), np.array([1e-6, 1, 1e8])
    sensor = bb.Sensor(base.sensor.A * units[:, None], 1, units**2, context_law="laplace")
    scaled = bb.World(sensor, 100 * base.mu, 50, intercept=1e4)
    plain = bb.World(base.sensor, base.mu, 0.5, intercept=0)
    for known in (False, True):
        logs = (
            play(w, 2000, bb.Thompson(bb.Prior(w.sensor if known else None)))
            for w in (plain, scaled)
        )
        np.testing.assert_array_equal(*(log.action for log in logs))


def test_a_run_records_enough_to_repeat_it():
    world = bb.World.random(3, 2, 2, seed=0, reward_law=bb.Law("student_t", 3))
    policies = {"a": bb.UCB(bb.Prior(world.sensor)), "b": bb.Greedy(bb.Prior.paper(), 0.1)}
    run = bb.simulate(world, policies, 50, 2)
    policies = {name: from_record(record) for name, record in json.loads(run.policies).items()}
    again = bb.simulate(from_record(json.loads(run.world)), policies, 50, 2, run.seed)
    xr.testing.assert_identical(run, again)
    assert run.version == bb.__version__


def test_observations_are_not_kept_unless_asked_for():
    world = bb.World.random(10, 5, 40, seed=0)
    bb.simulate(world, horizon=10, replicates=1)
    tracemalloc.start()
    bb.simulate(world, horizon=50_000, replicates=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50_000 * 10 * 40 * 8 / 10


def test_ctrl_c_stops_the_threads():
    world = bb.World.random(5, 5, 80, seed=0)
    bb.simulate(world, horizon=10, replicates=1)
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):  # Left alone, this would take many minutes.
        bb.simulate(world, horizon=20_000, replicates=5000, checkpoints=[], progress=False)
    assert not [t for t in threading.enumerate() if t.name.startswith("ThreadPool")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon must be"),
        ({"replicates": 2.5}, "replicates must be"),
        ({"seed": -1}, "seed must be"),
        ({"policies": {}}, "policies has 0 labels"),
        ({"checkpoints": [9000]}, "past the last round"),
        ({"horizon": 10**10}, "past the limit"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        bb.simulate(bb.World.random(), **options)


def test_overlapping_calls_give_blas_its_threads_back():
    def threads():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    with threadpool_limits(2, "blas"):
        first, second = serial_blas(), serial_blas()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert set(threads()) == {1}
        second.__exit__(None, None, None)
        assert set(threads()) == {2}
