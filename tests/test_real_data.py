import json

import numpy as np
import pytest
from conftest import play

import bayesbandit as bb
from bayesbandit.presentation.cli import main


@pytest.fixture(scope="module")
def tables(data):
    eyes = bb.load_table("eye_movements", data / "eye_movements.csv.gz")
    return {"eyes": (*eyes, 13), "eeg": (*bb.load_table("eeg", data / "eeg_eye_state.arff.gz"), 10)}


@pytest.mark.parametrize("name", ["eyes", "eeg"])
def test_thompson_reaches_the_regression_oracle(tables, name):
    policies = {"ts": bb.Thompson(), "oracle": bb.Oracle()}
    runs = (
        bb.simulate(bb.TableWorld(*tables[name], seed=s), policies, 5000, 4, s) for s in range(50)
    )
    ts, oracle = np.mean([run.reward[..., -1000:].mean(("replicate", "time")) for run in runs], 0)
    print(f"{name}: Thompson {ts:.3f}, oracle {oracle:.3f}")
    assert ts > oracle - 0.02
    assert name != "eeg" or ts >= 0.61


def test_compare_finds_the_eeg_spikes(tables):
    log = play(bb.TableWorld(*tables["eeg"][:2], seed=0), 10_000)  # long enough to meet a spike
    assert abs(log.y).max() > 1e4
    result = bb.compare(log, seed=0)
    assert (result.verdict, result.cause) == ("inadequate", "outlying_features")


def test_check_finds_too_few_clicks_in_the_open_bandit_log(data, tmp_path, capsys):
    log = data / "obd" / "bts" / "men" / "men.csv.gz"
    columns = ["--arm", "item_id", "--reward", "click", "--features", "user_feature_0"]
    assert main(["check", str(log), *columns, "--out", str(tmp_path), "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["verdict"], record["causes"][0]) == ("inconclusive", "too_few_events")
