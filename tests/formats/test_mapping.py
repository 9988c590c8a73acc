import json

import polars as pl
import pytest
from typer.testing import CliRunner

from ogive.cli.main import app
from ogive.formats.tables import messages
from ogive.schema.mapping import Mapping
from ogive.schema.settings import load_settings
from ogive.streams.files import read_bank, read_table
from tests.platforms import LEARNER, edx_submission, envelope, grade, statement

TOML = """
[mapping]
subject = "user.id"
item = ["unit", "step"]
score = { path = "result.mark", values = { OK = 1, ko = 0 } }
time = { path = "at", unit = "ms" }
skill = { path = "topics", split = ",", values = { sum = "add" } }
scale = { path = "course", value = "maths" }
version = false
where = { kind = ["answer", "retry"], user.active = true }
unless = { unit = "demo" }
"""
COLUMNS = ["subject", "item", "score", "min_score", "max_score", "scale", "time", "skill"]
EXPECTED = [
    ("7", "u1/a", 1, 0, 1, "maths", 1767225600.25, ["add", "a;b"]),
    ("8", "u1/a", 0, 0, 1, "logic", 1767225600.25, ["add", "a;b"]),
    ("9", "u1/a", 0.5, 0, 1, "maths", 1767225600.25, ["add", "a;b"]),
]


def record(user, mark="ok", active=True, **fields):
    usual = {"kind": "answer", "unit": "u1", "step": "a", "at": 1767225600250, "topics": "sum, a;b"}
    nested = {"user": {"id": user, "active": active}, "result": {"mark": mark}}
    return usual | nested | {"course": None, "version": 2} | fields


RECORDS = [
    record(7),
    record(7, kind="view"),
    record(8, "KO", kind="Retry", course="logic"),
    record(8, active=False),
    record(8, unit="demo"),
    record(9, "0,5"),
]


@pytest.fixture
def config(tmp_path):
    (tmp_path / "ogive.toml").write_text(TOML)
    return tmp_path / "ogive.toml"


@pytest.fixture
def mapping(config):
    return load_settings(config=config).mapping


@pytest.mark.parametrize("kind", ["ndjson", "json", "parquet", "csv"])
def test_one_mapping_reads_every_format_alike(tmp_path, mapping, caplog, kind):
    frame = pl.json_normalize(RECORDS) if kind == "csv" else pl.DataFrame(RECORDS)
    getattr(frame, f"write_{kind}")(path := tmp_path / "log")
    table = read_table(path, {"mapping": mapping})
    assert (sorted(table.columns), table.select(COLUMNS).rows()) == (sorted(COLUMNS), EXPECTED)
    assert caplog.messages == [f"{path}: skipped 3 (records outside the mapping's filter: 3)"]


def test_fields_with_no_rule_keep_their_usual_names_and_a_flag_wins(tmp_path):
    (path := tmp_path / "log.csv").write_text(
        "Term 1\nPupil No,problem_id,correct,skill,score\n7,q,correct,add,85\n"
    )
    mapping = {"subject": "pupil_no", "score": "correct", "scale": {"value": "a"}}
    table = read_table(path, {"mapping": mapping, "scale": "b"})
    assert table.rows() == [("7", "q", 1, 0, 1, "b", ["add"])]


def test_a_column_that_is_not_there_is_named(tmp_path):
    (path := tmp_path / "log.csv").write_text("pupils,score\n7,1\n")
    with pytest.raises(ValueError, match=r"log\.csv:1: has no `pupil` column .* 'pupils' meant .*`mapping`"):
        read_table(path, {"mapping": {"subject": "pupil"}})


def test_the_whole_file_settles_the_order_of_a_mapped_date(tmp_path):
    (path := tmp_path / "log.csv").write_text("subject,score,day\na,1,01/02/1970\na,1,13/01/1970\n")
    assert read_table(path, {"mapping": {"time": "day"}})["time"].to_list() == [31 * 86400, 12 * 86400]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"subjcet": "a"}, "`subjcet` is not a field"),
        ({"score": {"paht": "a"}}, "`score` is not valid: .*`paht`"),
        ({"score": {"values": {"a": 1}}}, "`score` needs a `path` or a `value`"),
        ({"max_score": 10}, "`max_score` is not valid"),
        ({"step": {"path": "a", "unit": "ms"}}, "only `time` and"),
        ({"item": {"path": "a", "split": ","}}, "`item` cannot have this `split`"),
        ({"where": "type"}, "`where` needs paths"),
        ({"unless": {"a": {"b": []}}}, "`unless.a.b` needs paths"),
    ],
)
def test_a_bad_mapping_names_its_entry(setting, message):
    with pytest.raises(ValueError, match=f"setting `mapping`: .*{message}"):
        load_settings(mapping=setting)


@pytest.mark.parametrize("way", ["flag", "OGIVE_CONFIG", "OGIVE_MAPPING", "OGIVE_MAPPING__"])
def test_a_command_takes_the_mapping_from_its_settings(tmp_path, way):
    cells = [(who, what, (who * 7 + what) % 3 > 0) for who in range(30) for what in range(3)]
    pl.DataFrame(cells, ["who", "what", "score"], orient="row").write_csv(log := tmp_path / "log.csv")
    (config := tmp_path / "ogive.toml").write_text('mapping = { subject = "who", item = "what" }')
    flags = ["--config", str(config)] if way == "flag" else []
    variables = {
        "OGIVE_CONFIG": {way: str(config)},
        "OGIVE_MAPPING": {way: '{"subject": "who", "item": "what"}'},
        "OGIVE_MAPPING__": {f"{way}SUBJECT": "who", f"{way}ITEM": "what"},
    }.get(way)
    arguments = ["calibrate", str(log), "--model", "rasch", "--out", str(tmp_path / "bank.csv"), *flags]
    result = CliRunner().invoke(app, arguments, env=variables)
    assert result.exit_code == 0, result.output
    assert read_bank(tmp_path / "bank.csv").items == ["0", "1", "2"]


def convert(sent, mapping):
    values = [each if isinstance(each, bytes) else json.dumps(each).encode() for each in sent]
    places = range(len(values))
    converted = messages.convert_messages(
        values, [f"m{at}" for at in places], [60.0 + at for at in places], mapping
    )
    return [json.loads(line) for _, line in converted.responses], dict(converted.faults), converted.skipped


def test_a_bad_message_is_refused_alone(mapping):
    sent = [
        b"\xff\x00",
        record(7, at=None, session={"device": "phone"}),
        record({"name": "x"}),
        record({"name": "x"}, kind="view"),
        b"",
        record(7, "maybe"),
        record(7, at="01/02/2026"),
        record(7, result=3),
        b"[" * 100_000,
        record(8, id="own"),
    ]
    responses, faults, skipped = convert(sent, mapping)
    assert [(each["id"], each["time"]) for each in responses] == [("m1:0", 61), ("own", 1767225600.25)]
    assert {at: fault.field or fault.cause for at, fault in faults.items()} == {
        **{0: "not_json", 2: "invalid_field", 5: "score", 6: "time", 7: "score", 8: "not_json"}
    }
    assert +skipped == {"filtered": 1}


@pytest.mark.parametrize("sent", [[b""], [b"x"], [{}], [[]], [record(7, kind="view")]], ids=range(5))
def test_messages_with_no_response_at_all(mapping, sent):
    for responses, faults, _ in (convert(sent, mapping), convert(sent, Mapping())):
        assert (responses, [fault for fault in faults.values() if fault.cause == "internal"]) == ([], [])


def test_a_message_that_breaks_the_reader_does_not_stall_the_others(monkeypatch, mapping):
    def breaking(values, *others):
        return 1 / 0 if b"poison" in values else sound(values, *others)

    sound = messages.open_records
    monkeypatch.setattr(messages, "open_records", breaking)
    responses, faults, _ = convert([record(1), record(2), record(3), b"poison", record(4)], mapping)
    assert [each["id"] for each in responses] == ["m0:0", "m1:0", "m2:0", "m4:0"]
    assert {at: fault.cause for at, fault in faults.items()} == {3: "internal"}


def test_a_response_with_fields_of_a_protocol_is_still_a_response():
    responses, *_ = convert([{"subject": "a", "score": 1, "actor": "grader", "verb": "marked"}], Mapping())
    assert [each["subject"] for each in responses] == ["a"]


def test_a_message_may_hold_several_events():
    sent = [envelope(grade(1), grade(2)), [statement(3, id=None, timestamp=None)] * 2, b"x"]
    responses, faults, _ = convert(sent, Mapping())
    assert [each["subject"] for each in responses] == [LEARNER] * 2 + ["ada@example.org"] * 2
    assert ([each["id"] for each in responses[2:]], list(faults)) == (["m1:0", "m1:1"], [2])


def test_open_edx_counts_once_in_fetches_of_any_size():
    told = edx_submission(1)
    for fetches in [told], [[each] for each in told]:
        assert sum(len(convert(fetch, Mapping())[0]) for fetch in fetches) == 1
