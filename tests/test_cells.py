"""What a file holds is read as it was meant, or the error says what is in doubt."""

import datetime
import decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bayesbandit as bb


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return bb.read_log(path, **({"features": []} | options))

    return read


def test_valid_utf8_is_never_taken_for_another_encoding(read):
    log = read("arm,reward,cost\nδ,1,€7\nλ,2,€12\nδ,0,€9\n", features=["cost"])
    assert log.action.values.tolist() == ["δ", "λ", "δ"]
    assert log.y.sel(feature="cost").values.tolist() == [7, 12, 9]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "mac-roman"])
def test_another_encoding_must_be_named(read, encoding):
    content = "arm,reward\nMålselv,1\nCórdoba,2\n".encode(encoding)
    with pytest.raises(ValueError, match="encoding="):
        read(content)
    assert read(content, encoding=encoding).action.values.tolist() == ["Målselv", "Córdoba"]
    with pytest.raises(ValueError, match="no encoding 'klingon'"):
        read(content, encoding="klingon")


def test_a_table_of_the_paper_takes_an_encoding(tmp_path):
    frame = pd.DataFrame(np.eye(12)).add_prefix("é").assign(Class=[1, 2] * 6)
    frame.to_csv(path := tmp_path / "eeg.csv", index=False, encoding="cp1252")
    with pytest.raises(ValueError, match="encoding="):
        bb.load_table("eeg", path)
    assert bb.load_table("eeg", path, encoding="cp1252")[0].columns[0] == "é0"


@pytest.mark.parametrize(
    "strays",
    [{99: '"blue'}, {4999: '"blue'}, {99: '"blue', 300: '"green'}, {99: '"blue', 300: '12"'}],
)
def test_stray_quotes_never_merge_rows(read, strays):
    rows = [f"a,{i},{strays.get(i, 'plain')}\n" for i in range(5000)]
    with pytest.raises(ValueError, match=f"line {min(strays) + 2:,} opens a quote"):
        read("arm,reward,note\n" + "".join(rows))


def test_quotes_that_are_meant_are_read(read):
    notes = ['"Main St\nSalem, OR, USA"', '7" nail', 'the "best" one', f'"{"x" * 3_000_000}"', '""']
    content = "arm,reward,note\n" + "".join(f"a,{i},{note}\n" for i, note in enumerate(notes))
    assert read(content).reward.values.tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError, match="line 9: 'x' is not a number"):
        read(content + " \nb,x,\n")
    spaced = read('arm, reward\n"a, b", 1\n "a, b" , "2"\n')
    assert (spaced.arm.values.tolist(), spaced.reward.values.tolist()) == (["a, b"], [1, 2])


def test_a_row_with_anything_in_it_is_not_dropped(read):
    with pytest.raises(ValueError, match="line 3: the arm is missing"):
        read("arm,reward,note\na,1,\n,,refunded\nb,2,\n")
    with pytest.raises(ValueError, match="the header opens a quote"):
        read('arm,reward,"note\na,1,x\nb,2,y"\nc,3,z\n')
    with pytest.raises(ValueError, match="line 2 has 3 fields"):
        read("arm,reward\na,1,x\narm,reward,note\nc,3,z\n")


@pytest.mark.parametrize(
    "content",
    ["arm;reward\na;3.400\nb;820\n", "arm\treward\na\t3.400\n", "arm,reward\na,3.400\nb,820\n"],
)
def test_a_point_may_separate_thousands(read, content):
    with pytest.raises(ValueError, match=r"'3\.400' depends on the decimal mark; set decimal"):
        read(content)
    assert [read(content, decimal=mark).reward[0] for mark in ".,"] == [3.4, 3400]


def test_any_number_in_the_table_can_show_the_mark(read):
    for shown, expected in (("0.5", 3.4), ("0,5", 3400)):
        late = "arm;reward;x\n" + "a;3.400;1\n" * 500 + f"a;1;{shown}\n"
        assert read(late, features=["x"]).reward[0] == expected
    assert read("arm,reward\na,3.400\nb,1.125\n").reward.values.tolist() == [3.4, 1.125]


def test_padding_makes_no_new_category():
    frame = pd.DataFrame({"arm": "a", "reward": 1.0, "city": ["Oslo", "Oslo\0", "Rome ", "Rome"]})
    log = bb.read_log(frame, features=["city"])
    assert log.sizes["feature"] == 2
    assert log.y.values[0, 1] == log.y.values[1, 1] != log.y.values[2, 1] == log.y.values[3, 1]


def test_a_number_that_is_stored_as_one_has_no_mark():
    frame = pd.DataFrame({"arm": "a", "reward": [1.125, decimal.Decimal("3.400"), "2,5"]})
    assert bb.read_log(frame).reward.values.tolist() == [1.125, 3.4, 2.5]


@pytest.mark.parametrize("last", ["9999-12-31", "9999-12-31 23:59:59.9999999", "31/12/9999"])
def test_a_far_date_keeps_its_place_also_in_a_file(read, tmp_path, last):
    first = ("2025-07-14", "1500-07-13") if "-" in last else ("14/07/2025", "13/07/1500")
    log = read(f"arm,reward,t\na,3,{last}\na,2,{first[0]}\na,1,{first[1]}\n", time="t")
    assert log.reward.values.tolist() == [1, 2, 3]
    bb.save(log, tmp_path / "log.nc")
    assert bb.load(tmp_path / "log.nc").timestamp.dt.year.values.tolist() == [1500, 2025, 9999]


QUANTITIES = {
    "dates": [datetime.datetime(2025, 5, day) for day in (2, 2, 9)],
    "times or durations": [datetime.timedelta(minutes=m) for m in (5, 5, 90)],
    "numbers with units": ["30 kg", "30 kg", "4 kg"],
}


@pytest.mark.parametrize("kind", QUANTITIES)
def test_quantities_are_not_categories_in_any_format(tmp_path, kind):
    frame = pd.DataFrame({"arm": "a", "reward": 1, "x": QUANTITIES[kind]})
    frame.to_csv(tmp_path / "log.csv", index=False)
    frame.to_parquet(tmp_path / "log.parquet")
    book = openpyxl.Workbook()
    for row in [list(frame), *(["a", 1, x] for x in QUANTITIES[kind])]:
        book.active.append(row)
    book.save(tmp_path / "log.xlsx")
    features = set()
    for source in (frame, *tmp_path.iterdir()):
        with pytest.raises(ValueError, match=f"'x' holds {kind}.*categorical"):
            bb.read_log(source, features=["x"])
        log = bb.read_log(source, features=["x"], categorical=["x"])
        assert log.y.values[:, 1].tolist() == [0, 0, 1]
        features.add(log.feature.values[1])
    assert len(features) == 1


@pytest.mark.parametrize("cell", ["14/07/2025", "Jul 14, 2025", "09:30", "kr 40", "5min", "1h 5m"])
def test_other_spellings_of_quantities(cell):
    with pytest.raises(ValueError, match="categorical"):
        bb.read_log(pd.DataFrame({"arm": ["a"], "reward": 1, "x": cell}), features=["x"])


@pytest.mark.parametrize(
    "cell", ["18-24", "65+", "4G", "2nd", "store 12", "May", "iOS 17.2", "1.2.3"]
)
def test_ordinary_categories_stay_categories(cell):
    frame = pd.DataFrame({"arm": "a", "reward": 1, "x": [cell, cell, "other"]})
    assert bb.read_log(frame, features=["x"]).feature.values.tolist() == ["intercept", "x=other"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["yes", "no", "unsure"], "'unsure' is not a number.*categorical"),
        ([1, 2, 1e100], r"limit: sizes must be below 1e\+100"),
        (["never", "never", "never", "2025-03-01", "2025-04-01"], "holds dates"),
        (["$4", "$5", "£5"], r"'£5' is not in \$"),
        (["5%", "7%", "12"], "'12' is not in %"),
        (["red", "blue", "#REF!"], "spreadsheet's error"),
        ([[1], [2], [3]], "holds lists"),
    ],
)
def test_a_bad_feature_names_its_cause(cells, message):
    with pytest.raises(bb.InputError, match=message):
        bb.read_log(pd.DataFrame({"arm": "a", "reward": 1, "x": cells}), features=["x"])


def test_a_header_past_the_limit_names_the_limit(read, tmp_path):
    with pytest.raises(ValueError, match="line 61, past the limit of 50"):
        read("a note\n" * 60 + "arm,reward\na,1\n")
    pd.DataFrame({"arm": ["a"], "reward": 1}).to_excel(book := tmp_path / "log.xlsx", startrow=60)
    with pytest.raises(ValueError, match="row 61, past the limit of 50"):
        bb.read_log(book)


def test_a_formula_with_no_stored_value_is_not_a_pending_reward(tmp_path):
    frame = pd.DataFrame({"note": "=1+1", "arm": "a", "reward": [1, "=C2*2", 3]})
    frame.to_excel(book := tmp_path / "log.xlsx", index=False)
    with pytest.raises(ValueError, match="cell C3 holds a formula with no stored value"):
        bb.read_log(book, features=[])
    frame.drop(1).to_excel(book, index=False)
    assert bb.read_log(book, features=[]).reward.values.tolist() == [1, 3]


def test_categorical_numbers_stay_numbers():
    frame = pd.DataFrame({"arm": pd.Categorical([10, 2, 2]), "reward": 1})
    log = bb.read_log(frame.assign(size=frame.arm), features=["size"])
    assert (log.arm.values.tolist(), log.feature.values[1]) == ([2, 10], "size=10")


@pytest.mark.parametrize("features", [["Plan", "Rate", "Total", "Town"], ["plan", "TOWN"]])
def test_the_agent_reads_the_table_that_its_log_was_read_from(tmp_path, features):
    (path := tmp_path / "log.csv").write_text(
        "arm;reward;Plan;Rate;Total;Town\n"
        "a;1;yes;2,5%;1.200 €;Oslo\nb;2;no;10%;40 €;OSLO\na;4;no;0%;7 €;Bern\nb;3;yes;1%;9 €;Oslo\n"
    )
    log = bb.read_log(path, features=features, case="merge")
    bb.save(bb.Agent.from_log(log), tmp_path / "agent.nc")
    table = pd.read_csv(path, sep=";")
    for agent in (bb.Agent.from_log(log), bb.load(tmp_path / "agent.nc")):
        made = [*agent.choose(table), *map(agent.choose, table.to_dict("records"))]
        agent.update(
            [decision.id for decision in made],
            ["1.500 €"] * 8 if "Rate" in features else ["1500"] * 8,
        )
        np.testing.assert_array_equal(agent.log().y, np.tile(log.y, (3, 1)))
        assert agent.log().reward[-1] == 1500


def test_the_agent_does_not_guess_a_decimal_mark_either():
    with pytest.raises(ValueError, match="depends on the decimal mark"):
        bb.Agent(["a"], ["x"]).choose({"x": "1,200"})
