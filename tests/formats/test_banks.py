import csv
import io
import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ogive.models.bank import Bank
from ogive.streams.files import format_bank, parse_bank, read_bank, read_table, write_bank, write_csv

NAN = np.nan


def test_a_bank_is_read_back_exactly(tmp_path):
    bank = Bank.of(
        ["007", "=cmd()", "graded", "reversed"],
        a=[1 / 3, 1, 2, -1],
        b=[-0.1, NAN, NAN, NAN],
        guess=[0.25, NAN, NAN, NAN],
        thresholds=[[NAN, NAN], [NAN, NAN], [-1, 2], [1, 0]],
        skills=[("add", "carry"), ("a;b",), (), ("-x",)],
        score_types=[None, "count", "grade", None],
    )
    write_bank(bank, path := tmp_path / "bank.csv", extra={"responses": np.arange(4)})
    assert path.read_text().startswith("item,a,b,guess,b1,b2,skill,score_type,responses\n007,")
    read = read_bank(path)
    assert (read.items, read.skills, read.score_types) == (bank.items, bank.skills, bank.score_types)
    for name in ("a", "b", "guess", "slip", "thresholds"):
        assert_array_equal(getattr(read, name), getattr(bank, name))
    assert len(parse_bank(format_bank(Bank.of([])))) == 0


def test_intercepts_become_difficulties():
    bank = parse_bank(b"item,a,d,d1,d2,u\nplain,2,1,,,0.9\ngraded,2,,3,-1,\nreversed,-2,,3,-1,\nnew,,NA,,,")
    assert_allclose(bank.a, [2, 2, -2, 1])
    assert_allclose(bank.b, [-0.5, -0.5, 0.5, NAN])
    assert_allclose(bank.slip, [0.1, NAN, NAN, NAN])
    assert_allclose(bank.thresholds[1:3], [[-1.5, 0.5], [1.5, -0.5]])


# One item with a = 2 and b = -0.5, as each tool saves it, and then its guess and slip.
TOOLS = {
    "mirt": ('"","a1","d","g","u"\n"q",2,1,0.2,0.9', 0.2, 0.1),
    "mirt list": ('"","items.a","items.b","items.g","items.u","means","F1"\n"q",2,-0.5,0,1,0,1', 0, 0),
    "mirt write.table": ('"a1"\t"d"\t"g"\t"u"\n"q"\t2\t1\t0\t1', 0, 0),
    "mirt unused dimension": ('"","a1","a2","d"\n"q",2,0,1', NAN, NAN),
    "ltm": ('"","Gussng","Dffclt","Dscrmn"\n"q",0.2,-0.5,2', 0.2, NAN),
    "ltm intercepts": ('"","(Intercept)","z1"\n"q",1,2', NAN, NAN),
    "TAM": ('"","item","N","M","xsi.item","AXsi_.Cat1","B.Cat1.Dim1"\n"q","q",90,0.7,-1,-1,2', NAN, NAN),
    "TAM item_irt": ('"","item","alpha","beta"\n"1","q",2,-0.5', NAN, NAN),
    "catR": ('"","a","b","c","d"\n"q",2,-0.5,0.2,0.9', 0.2, 0.1),
    "c as intercept": ("item,a,c,b,g\nq,2,1,-0.5,0.2", 0.2, NAN),
    "girth": (",Discrimination,Difficulty,Guessing\nq,2,-0.5,0.2", 0.2, NAN),
    "normal metric": (f"item,a,b,D\nq,{2 / 1.702},-0.5,1.702", NAN, NAN),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_each_tools_parameters_keep_their_meaning(tool):
    text, guess, slip = TOOLS[tool]
    bank = parse_bank(text.encode())
    assert bank.items == ["q"]
    assert_allclose([bank.a[0], bank.b[0], bank.guess[0], bank.slip[0]], [2, -0.5, guess, slip])


@pytest.mark.parametrize(
    "header",
    [",Extrmt1,Extrmt2,Dscrmn", ",betaj1,betaj2,alphaj", "item,thresholds_1,thresholds_2,discrimination"],
)
def test_each_tools_graded_items(header):
    bank = parse_bank(f"{header}\nq,-1,0.5,2".encode())
    assert (bank.a.tolist(), bank.thresholds.tolist()) == ([2], [[-1, 0.5]])


@pytest.mark.parametrize(("model", "guess", "slip"), [("3pl", 0.25, NAN), ("4pl", NAN, 0.75)])
def test_py_irts_lambdas_depend_on_its_model(model, guess, slip):
    export = {"ability": [0.1], "diff": [1, -2], "disc": [3, 4], "lambdas": [0.25, 0.25], "irt_model": model}
    export["item_ids"] = {"1": "r", "0": "q"}
    bank = parse_bank(json.dumps(export).encode())
    assert bank.items == ["q", "r"]
    assert_allclose([bank.a, bank.b, bank.guess, bank.slip], [[3, 4], [1, -2], [guess] * 2, [slip] * 2])
    with pytest.raises(ValueError, match="has 2 dimensions"):
        parse_bank(json.dumps(export | {"diff": [[1, 0], [0, 1]]}).encode())


def test_numbers_without_a_difficulty_are_features_only_in_a_table_of_items(tmp_path):
    (path := tmp_path / "items.csv").write_text("item,words,max_score,topic\nq,12,4,sums")
    assert read_bank(path, item_table=True).features["words"] == ["12"]
    with pytest.raises(ValueError, match="does not know: 'words'; name"):
        read_bank(path)


def test_a_bank_as_a_spreadsheet_saves_it_or_in_another_format(tmp_path):
    text = '\ufeffSpring items\r\n\r\nItem ID; Difficulty ;Text\r\n12;\u22121,125;"Two\nlines"\r\n;;\r\n'
    (tmp_path / "csv").write_bytes(text.encode())
    frame = pl.DataFrame({"item": [12], "b": [-1.125]})
    frame.write_parquet(tmp_path / "parquet")
    frame.write_ndjson(tmp_path / "jsonl")
    for name in ("csv", "parquet", "jsonl"):
        bank = read_bank(tmp_path / name)
        assert (bank.items, bank.b.tolist()) == (["12"], [-1.125])


@pytest.mark.parametrize(
    ("text", "skills"),
    [
        ("item,SKILL1,Skill2\nq,1,1\nr,0,1\ns,0,0", [("skill1", "skill2"), ("skill2",), ()]),
        ("item;Skill: add;KC_carry\nq;TRUE;\nr;x;1,0", [("add",), ("add", "carry")]),
        ("item,skill 1,skill 2\nq,add,carry\nr,add,", [("add", "carry"), ("add",)]),
        ("item,skill1,skill2\nq,1,7\nr,1,", [("1", "7"), ("1",)]),
        ("item,b,skill_weight,has_figure\nq,,3,1\nr,,1,0", [(), ()]),
    ],
    ids=["marks", "named", "names", "numbers", "features"],
)
def test_skills_may_stand_in_columns(text, skills):
    assert parse_bank(text.encode()).skills == skills


def test_priors_errors_and_features_are_read_and_written(tmp_path):
    text = "item;b;difficulty;b_se;b_sd;responses;Steps;Text\nq;1;hard;0,2;;90;1,5;=2+2\nr;2;;;0,5;0;;"
    for bank in (first := parse_bank(text.encode())), parse_bank(format_bank(first)):
        assert bank.features == {"Steps": ["1.5", None], "text": ["=2+2", None]}
        assert bank.is_predicted.tolist() == [False, True]
        assert_array_equal([bank.b_se, bank.b_sd], [[0.2, NAN], [NAN, 0.5]])
    nested = pl.DataFrame({"item": ["q"], "choices": [[{"key": "A"}]]})
    nested.write_parquet(tmp_path / "parquet")
    nested.write_ndjson(tmp_path / "jsonl")
    assert read_bank(tmp_path / "parquet").items == read_bank(tmp_path / "jsonl").items == ["q"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,b\nq,0\n\nq,1", "4: the item 'q' is listed twice"),
        ("item,b1,b2\nq,1,0", "2: the item 'q' has thresholds out of order"),
        ("item,d1,d2\nq,0,1", "2: the item 'q' has thresholds out of order"),
        ("item,b1,b2\nq,,1", "2: the item 'q' has an empty threshold"),
        ("item,b\nq,inf", "2: `b` is 'inf'"),
        ("item,a\nq,NaN", "2: `a` is 'NaN'"),
        ("item,a\nq,1e6", "2: the item 'q' has an `a` beyond"),
        ("item,a,d\nq,1e-9,1", "2: the item 'q' has a difficulty beyond"),
        ("item,a,d\nq,0,1", "2: an intercept needs"),
        ("item,a,b,d\nq,1,1,0.95", "2: `d` is not the intercept"),
        ("item,guess,slip\nq,0.6,0.4", "2: the item 'q' needs `guess` and `slip`"),
        ("item,skill1,skill2\nq,1,0\nr,0,11\ns,0,1", "3: `skill2` is '11', where others are 0 or 1"),
        ("item,b,b_sd\nq,0,-1", "2: the item 'q' needs `a_sd` and `b_sd` from 0"),
        ("item,guess\nq,-0.1", "2: the item 'q' needs `guess` and `slip`"),
        ("item,score_type\nq,essay", "2: the item 'q' needs a `score_type` of"),
        (f"item,b\n{'x' * 257},0", "2: the item 'x+ has a name or a skill of over 256"),
        ("item,b\n,0", "2: `item` is empty"),
        ("item,b\nq,0,5", "2: the row has 3 cells"),
        ("item,b\nq,1\nr,2\nTotal,3", "4: the row holds totals"),
        (",a1,a2,d\nq,-0.4,2,0", r"1: has 2 dimensions \('a2' beside"),
        (",(Intercept),z1,z2\nq,0,1,1", "1: has 2 dimensions"),
        (",a1,ak0,ak1,d0,d1\nq,1,0,1,0,2", "1: 'ak0', 'ak1', 'd0' are of a partial credit"),
        ("item,alpha,beta,tau.Cat1\nq,1,0,1", "1: 'tau.Cat1' are of a partial credit"),
        (",Catgr.1,Dscrmn\nq,1,1", "1: 'Catgr.1' are of a partial credit"),
        (",xsi,se.xsi\nq_Cat1,1,0.1", "2: 'q_Cat1' is a step of a partial credit item"),
        (",beta.1,beta\nq,1,1", "1: has no difficulty, .* 'beta.1', 'beta'"),
        ("item,a,par.2\nq,1,NA\nr,1,0.3", "1: has no difficulty, .* 'par.2'"),
        ("a,b\n1,0", "1: has no `item` column"),
        ("subject,item,score\ns,q,1", "1: holds responses"),
    ],
)
def test_a_faulty_bank_names_its_line(text, message):
    with pytest.raises(ValueError, match=f"bank:{message}"):
        parse_bank(text.encode())


def test_a_csv_bank_does_not_import_polars():
    code = (
        "import sys, ogive.streams.files as f; f.parse_bank(b'item,b\\nq,1'); print('polars' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_formulas_are_disarmed_and_numbers_untouched():
    names = ["=1+1", "+x", "-2+3", "@SUM(A1)", "\t=1", " =1", "-7", "+1.5e3", "007", "'tis"]
    table = pl.DataFrame({"=name": names, "theta": [-0.12345] * 9 + [NAN]})
    write_csv([table[:4], table[4:]], file := io.BytesIO(), decimals=2)
    first, second = zip(*csv.reader(io.StringIO(file.getvalue().decode())), strict=True)
    assert list(first) == ["'=name", *(f"'{name}" for name in names[:6]), *names[6:]]
    assert list(second) == ["theta", *["-0.12"] * 9, ""]


NAME = st.text("'=+-@ \t\r\n\xa0\u2028\",;|[]\\.1ae学", min_size=1, max_size=5)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(NAME, min_size=1, max_size=8, unique=True))
@example(["'-7", "''=x", "-7\n", "' ", "'", "null", '["a"]', "Total"])
@example(["item", "subject"])
def test_any_name_is_read_back_exactly(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    table = pl.DataFrame({"subject": names, "item": names, "score": 1.0, "skill": [[name] for name in names]})
    write_csv(table, path)
    assert read_table(path).select(table.columns).rows() == table.rows()
    bank = parse_bank(format_bank(Bank.of(names, skills=[tuple(names)] * len(names))))
    assert (bank.items, bank.skills[0]) == (names, tuple(names))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",a1,b1,b2,c\nq,0.9,-2,1,0", "rating scale or partial credit"),
        (",a,b1,b2\nq,0.9,1,-2", "the steps of a partial credit model"),
        ("item,a.F1,a.F2,d\nq,1.5,1,0.3", "2 dimensions"),
        ("item,disc_0,disc_1,diff\nq,1.5,1,0.3", "slopes under 'disc_0', 'disc_1'"),
    ],
)
def test_a_model_that_a_bank_cannot_hold_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        parse_bank(text.encode())


def test_thresholds_that_may_be_mirts_steps_get_a_warning(caplog):
    parse_bank(b"item,a,b1,b2\nq,1,-1,1")
    parse_bank(b",a1,d1,d2\nq,1,1,-1")
    assert caplog.messages == []
    parse_bank(b",a,b1,b2\nq,1,-1,1")
    assert "partial credit" in caplog.text


@pytest.mark.parametrize(
    "text", [",xsi.label,xsi.index,xsi\n1,q,1,0.5", "X,a1,d\nq,2,-1", "...1,a,b\nq,2,0.5"]
)
def test_where_r_puts_the_names_of_items(text):
    bank = parse_bank(text.encode())
    assert (bank.items, bank.b.tolist()) == (["q"], [0.5])
