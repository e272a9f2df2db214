"""With no unit named, a column that plainly identifies people is the unit."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayesbandit as bb
from bayesbandit.presentation.cli import main

IDS, CODES = [71, 5, 71, 9, 5, 12, 9, 71], [0, 1, 0, 2, 1, 3, 2, 0]


def table(**columns):
    rounds = np.arange(len(next(iter(columns.values()))))
    return pd.DataFrame({"arm": np.array(["a", "b"])[rounds % 2], "reward": rounds / 4, **columns})


def read(source, **options):
    return bb.read_log(source, **{"features": []} | options)


def unit_of(source, **options):
    log = read(source, **options)
    assert ("unit" in log) == ("found_unit" in log.attrs)
    return (log.found_unit, log.unit.values.tolist()) if "unit" in log else None


def as_csv(frame, **options):
    return io.BytesIO(frame.to_csv(index=False, **options).encode())


def write_json_lines(frame, path):
    path.write_text("\n".join(map(json.dumps, frame.to_dict("records"))))


@pytest.mark.parametrize(
    "name",
    [
        "user", "userId", "USER-ID", "userid", "user.id", "uid", "visitor", "subject", "patient no",
        "Patient No.", "member_id", "client", "account_id", "student", "respondent", "player",
        "customer_number", "Customer #", "Customer ID", "hashed_user_id", "user_id_hash",
        "user_hash", "participant_id", "id_user", "user_pseudo_id", "fullVisitorId", "username",
        "email address", "hashed_email", "USUBJID", "cust_no",
    ],
)  # fmt: skip
def test_names_of_identifiers(name):
    assert unit_of(table(**{name: IDS})) == (name, CODES)


@pytest.mark.parametrize(
    "name",
    [
        "user_age", "user_type", "user_agent", "user_feature_0", "user_1", "new_user", "is_member",
        "customer_segment", "item_id", "order_id", "id", "uuid", "session_id", "n_users", "users",
        "user_count", "has_user_id", "referrer_user_id", "email_subject", "account_balance",
        "fluid",
    ],
)  # fmt: skip
def test_other_names(name):
    assert unit_of(table(**{name: IDS})) is None


@pytest.mark.parametrize(
    ("name", "values", "taken"),
    [
        ("member", ["Yes", "no", "yes", "N", "NO"], False),
        ("member", [True, False, None], False),
        ("member", [0, 1, np.nan], False),
        ("user_id", ["yes", "no", "no"], False),
        ("customer", ["new", "returning", "won back"], False),
        ("member", ["gold", "silver", "bronze", "platinum", "diamond"], False),
        ("member", pd.date_range("2024-01-01", periods=5).tolist(), False),
        ("user", [0.5, 1, 1.5, 2, 2.5], False),
        ("user_id", [0.125, 0.25, 0.75], False),
        ("account", ["$12", "$15", "$40"], False),
        ("user_id", [7], False),
        ("user_id", [None], False),
        ("subject", ["Save 10", "Save 20"], False),
        (
            "subject",
            ["Save 10% now", "We miss you", "Last call!", "Your cart is here", "Hi"],
            False,
        ),
        ("email", ["welcome1", "welcome2", "promo3"], False),
        ("email", ["ann@a.org", "bo@a.org", "cy@b.org"], True),
        ("user", ["u1", "u2", "u2"], True),
        ("user_id", ["ann", "bo", "cy"], True),
        ("customer", ["Ann Lee", "Bo Ek", "Cy Ray", "Di Fox", "Ed Poe"], True),
        ("subject", ["S01", "S02", "S03", "S04"], True),  # Each keeps to one arm.
    ],
)
def test_values(name, values, taken):
    frame = table(**{name: values * 4})
    for source in (frame, as_csv(frame), as_csv(frame, sep=";", decimal=",")):
        assert (unit_of(source) is not None) == taken


def test_values_must_repeat_among_the_rounds():
    assert unit_of(table(user=range(8))) is None
    assert unit_of(table(user=[1, 2, None, None, "NA", "NA"])) is None
    long = table(visit=np.arange(8) // 2, shown=[1, 0, 0, 1] * 2, user=np.arange(8) // 2)
    assert unit_of(long, round="visit", chosen="shown") is None
    long["user"] = [4, None, None, 8, 8, 8, 4, 4]
    assert unit_of(long, round="visit", chosen="shown") == ("user", [0, 1, 1, 0])


def test_codes_follow_the_log_and_reach_pending_rounds():
    frame = table(user=IDS, at=range(8, 0, -1), x=[1] * 7 + [None])
    frame.loc[0, "reward"] = np.nan
    log = read(frame.set_axis([0] * 8), features=["x"], time="at", missing="drop")
    assert (log.unit.values.tolist(), log.pending_unit.item()) == ([0, 1, 2, 0, 3, 2], 3)


def test_a_column_in_use_is_not_found():
    frame = table(user=IDS, home=list("xxyyzzxx"))
    for options in ({"features": ["u*"]}, {"time": "user"}, {"arm": "user"}, {"unit": False}):
        assert unit_of(frame, **options) is None
    named = read(frame, unit="home")
    assert named.unit.values.tolist() == list("xxyyzzxx")
    assert "found_unit" not in named.attrs


def test_several_columns_are_asked_about_only_if_they_differ():
    emails = [None, *(f"{'Pp'[at % 2]}{each}@a.org" for at, each in enumerate(IDS[1:]))]
    assert unit_of(table(email=emails, user_id=IDS), features=None) == ("user_id", CODES)
    frame = table(user_id=IDS, account=[3, 3, 4, 4, 5, 5, 3, 3])
    with pytest.raises(ValueError, match=r"'user_id', 'account' .* unit=, .* unit=False"):
        read(frame)
    assert unit_of(frame, unit=False) is None


def test_a_found_unit_is_no_reason_to_ask_for_features():
    assert unit_of(table(user=IDS), features=None) == ("user", CODES)
    assert unit_of(table(user=IDS), features=None, unit=False) is None
    for other in ({"age": IDS}, {"member": ["yes", "no"] * 4}):
        with pytest.raises(ValueError, match="say which columns are features"):
            bb.read_log(table(user=IDS, **other))


@pytest.mark.parametrize(
    "odd",
    [None, " ", "NA", "guest", "#REF!", "#N/A", "1.23457E+17", 2.0**60, 1e300, [1], {"a": 1}],
)
def test_a_cell_that_names_nobody_is_a_unit_of_its_own(odd, tmp_path):
    frame = table(user=[7, odd, "7", "u2", odd, 7.0, "u2 "])
    write_json_lines(frame, tmp_path / "log.jsonl")
    for source in (frame, tmp_path / "log.jsonl"):
        assert unit_of(source) == ("user", [0, 1, 0, 2, 3, 0, 2])


def test_a_workbooks_errors_and_formulas_are_not_refused(tmp_path):
    frame = table(user=[7, "#DIV/0!", "u2", "=A1", 7, "#DIV/0!", "u2", "=A1"])
    frame.to_excel(tmp_path / "log.xlsx", index=False)
    assert unit_of(tmp_path / "log.xlsx") == ("user", [0, 1, 2, 3, 0, 4, 2, 5])


@pytest.mark.parametrize("base", [0, 2**60, 2**63])
def test_every_format_gives_one_log_and_rounds_no_identifier(base, tmp_path):
    ids = pd.Series([*(base + each for each in IDS), None], dtype=object)
    frame = table(user=ids)
    arrow = pa.table(frame[["arm", "reward"]]).append_column("user", pa.array(ids, pa.uint64()))
    pyarrow.parquet.write_table(arrow, tmp_path / "log.parquet")
    write_json_lines(frame, tmp_path / "log.jsonl")
    frame.assign(user=ids.map(str, na_action="ignore")).to_excel(tmp_path / "log.xlsx")
    frames = [frame.assign(user=u) for u in (ids.fillna(np.nan), ids.astype("UInt64"))]
    frames.append(frames[1].astype({"user": "category"}))
    assert unit_of(frame) == ("user", [*CODES, 4])
    for source in (as_csv(frame), arrow, *frames, *tmp_path.iterdir()):
        xr.testing.assert_identical(read(source), read(frame))


def test_floats_that_were_rounded_already_group_nothing():
    assert unit_of(table(user=np.float32(IDS))) == ("user", CODES)
    assert unit_of(table(user=np.float32(IDS) + 2**26)) is None
    assert unit_of(table(user=np.float64(IDS) + 2**57)) is None


def test_columns_of_odd_types_are_passed_over():
    lists = pd.array([[each] for each in IDS], pd.ArrowDtype(pa.list_(pa.int8())))
    for values in (lists, np.multiply(IDS, 1j), [(each, []) for each in IDS]):
        assert unit_of(table(user=values)) is None


def test_json_lines_may_change_type_between_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("bayesbandit.logs.reading.json_lines.BLOCK", 256)
    rows = table(user=[*IDS, *"xyxy"]).to_dict("records")
    (tmp_path / "log.jsonl").write_text("".join(f"{json.dumps(row):63}\n" for row in rows))
    assert unit_of(tmp_path / "log.jsonl") == ("user", [*CODES, 4, 5, 4, 5])


def test_empty_rows_and_twin_columns():
    text = b"arm,reward,user,user\na,1,5,5\n,,,\nb,2,6,6\n\nb,3,5,5\n"
    assert unit_of(io.BytesIO(text)) == ("user", [0, 1, 0])


@given(
    st.lists(st.none() | st.integers(0, 6), max_size=30),
    st.sampled_from([int, float, "u{}".format, "{:04}".format, lambda n: 10**24 + n]),
)
def test_rounds_share_a_code_just_if_they_share_a_person(people, spell):
    people = [1, 1, 2, *people]  # so that they repeat, and are not the arm in other words
    frame = table(userId=pd.Series([n if n is None else spell(n) for n in people], dtype=object))
    seen = {}
    keys = [("alone", at) if n is None else n for at, n in enumerate(people)]
    log = read(frame)
    assert log.unit.values.tolist() == [seen.setdefault(key, len(seen)) for key in keys]
    xr.testing.assert_identical(read(as_csv(frame)), log)
    del log.attrs["found_unit"]
    xr.testing.assert_identical(log.drop_vars("unit"), read(frame, unit=False))


def test_an_agent_keeps_live_units_apart_from_codes(tmp_path):
    agent = bb.Agent.from_log(read(table(user=IDS, x=range(8)), features=["x"]), seed=0)
    for _ in range(2):
        agent.update(agent.choose({"x": 1}, unit=3).id, 1.0)
        bb.save(agent, tmp_path / "agent.nc")
        agent = bb.load(tmp_path / "agent.nc")
    assert pd.factorize(agent.log().unit.values)[0].tolist() == [*CODES, 4, 4]


@pytest.fixture
def visits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = table(**{"User ID": [f"private-{n}" for n in rng.integers(40, size=300)]})
    frame.assign(reward=rng.normal(size=300), propensity=0.5).to_csv("visits.csv", index=False)
    return "visits.csv"


def test_check_says_which_column_it_took_and_shows_no_identifier(visits, tmp_path, capsys):
    assert main(["check", visits, "--features", "", "--json"]) == 0
    record = json.loads(printed := capsys.readouterr().out)
    assert record["found_unit"] == "User ID"
    page, results = ((tmp_path / record[name]).read_bytes() for name in ("report", "results"))
    assert b"User ID&#39; was taken as the unit" in page
    assert b"private-" not in page + results + printed.encode()


def test_evaluate_says_so_too_and_no_unit_undoes_it(visits, capsys):
    bb.save(bb.read_log(visits, propensity="propensity"), "visits.nc")
    for source in (visits, "visits.nc"):
        assert main(["evaluate", source]) == 0
        assert (
            "'User ID' was taken as the unit (whose round it was); --no-unit"
            in capsys.readouterr().out
        )
        assert main(["evaluate", source, "--no-unit", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["found_unit"] is None
    with pytest.raises(SystemExit, match="2"):
        main(["evaluate", visits, "--unit", "User ID", "--no-unit"])


def test_bands_name_nobody_in_any_frame():
    frame = pd.DataFrame({"arm": ["a", "b"] * 6, "reward": range(12), "user": pd.cut(range(12), 3)})
    for source in (frame, pa.table(frame)):
        assert "unit" not in bb.read_log(source, features=[])
