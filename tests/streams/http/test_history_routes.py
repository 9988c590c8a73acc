"""Looking up, correcting and exporting responses in the running service. Each test has scales of its own."""

import json
import secrets

import polars as pl
import pytest
from pytest import approx

from ogive.streams import Engine, RefusedError
from ogive.streams.files import format_bank, read_table, write_csv
from tests.engine.history.worlds import BANK, START, abilities_in, eval_runs, firing, games, learners
from tests.platforms import statement, uuid, voiding
from tests.streams.harness import Service, eventually, settle, until

ROWS = learners(subjects=6, days=2, each_day=8)  # too few for a refit, whose moment would vary


@pytest.fixture(scope="module", params=["embedded", "kafka"])
def running(request, tmp_path_factory):
    servers = [
        request.getfixturevalue(name) for name in ("kafka_hosts", "redis_url") if request.param == "kafka"
    ]
    with Service(
        tmp_path_factory.mktemp("history"), *servers, history_limit=1000, run_idle_seconds=1
    ) as service:
        service.worker = service.start()
        yield service


@pytest.fixture
def client(running):
    return running.worker.client


@pytest.fixture
def scale():
    return f"t{secrets.token_hex(4)}"


def on(scale, rows):
    return [row | {"scale": scale} for row in rows]


def unfed(rows):
    """With no feedback nothing is learned of practice, so the order between partitions hardly matters."""
    return [row | {"feedback": False} for row in rows]


def assert_as_if_clean(running, scale, rows):
    settle(running.worker, scale)
    engine = Engine(BANK)
    engine.respond_many(rows)
    found = abilities_in(running.worker.client, rows, scale)
    assert found == approx(abilities_in(engine, rows), abs=0.02)
    status = running.worker.client.scale(scale)
    assert (status.responses, status.subjects) == (len(rows), len({row["subject"] for row in rows}))


def ogive(running, *arguments):
    result = running.ogive(*arguments, "--url", running.worker.url)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_a_rescoring_and_its_undo_settle_as_clean_histories(running, client, scale):
    client.load_bank(format_bank(BANK), scale)
    rows = unfed(ROWS)
    item = rows[0]["item"]
    miskeyed = [row | {"score": 1 - row["score"]} if row["item"] == item else row for row in rows]
    client.send_many(on(scale, miskeyed))
    arguments = "correct", "rescore", "--scale", scale, "--item", item, "--score", "0=1", "--score", "1=0"
    count = sum(row["item"] == item for row in rows)
    assert f"It would change {count} response" in ogive(running, *arguments, "--dry-run")
    assert client.corrections(scale) == []
    assert f"Changed {count} response" in ogive(running, *arguments, "--reason", "wrong key", "--wait")
    assert_as_if_clean(running, scale, rows)

    (record,) = client.corrections(scale)
    assert (record.correction.reason, record.responses, record.undone_time) == ("wrong key", count, None)
    assert "undone" in ogive(running, "correct", "undo", record.id, "--scale", scale)
    assert record.id in ogive(running, "correct", "list", "--scale", scale)
    assert_as_if_clean(running, scale, miskeyed)


def test_a_late_grade_a_void_and_a_merge(running, client, scale):
    client.load_bank(format_bank(BANK), scale)
    rows = unfed(ROWS)
    sent = [
        row | {"subject": "twin"} if (row["subject"], row["session"]) == ("s1", "day1") else row
        for row in rows
    ]
    client.send_many(on(scale, [sent[0] | {"score": None, "error": "pending"}, *sent[1:]]))
    assert client.send(rows[0] | {"scale": scale}).status == "replaced"
    assert client.subject("s0", scale).errors == 0  # at once

    client.correct({"action": "void", "where": {"subject": "s2", "session": "day0"}}, scale)
    assert client.subject("s2", scale).responses == 8
    client.correct({"action": "void", "where": {"subject": "s3"}}, scale)
    client.correct({"action": "merge", "where": {"subject": "twin"}, "into": "s1"}, scale)
    assert client.responses("s1", scale).total == 16
    kept = [
        row for row in rows if row["subject"] != "s3" and (row["subject"], row["session"]) != ("s2", "day0")
    ]
    assert_as_if_clean(running, scale, kept)
    assert [each.subject for each in client.subjects(scale).subjects if each.subject in ("s3", "twin")] == []
    with pytest.raises(RefusedError, match="no subject 's3'"):
        client.subject("s3", scale)

    # Erasing the subject reaches the responses that it had under its other name, and the record of that.
    client.erase("s1", scale)
    assert_as_if_clean(running, scale, [row for row in kept if row["subject"] != "s1"])
    assert client.corrections(scale)[0].correction is None
    eventually(lambda: b"twin" in running.stored() and not running.hosts, False)


def test_the_alert_of_a_bad_run_is_withdrawn(running, client, scale):
    client.send_many(on(scale, eval_runs(abilities=(1.0, 1.0, -1.0))))
    (alert,) = until(lambda: client.alerts(scale))
    client.correct({"action": "void", "where": {"version": "v2"}}, scale)
    settle(running.worker, scale)
    assert [(each.id, each.status) for each in client.alerts(scale)] == [(alert.id, "withdrawn")]
    assert client.alerts(scale, "withdrawn") and firing(client.alerts(scale)) == []
    if running.hosts:
        published = (each for each in running.kafka.alerts(idle=60) if each.scale == scale)
        assert [next(published).status, next(published).status] == ["firing", "withdrawn"]


def test_an_xapi_statement_is_voided_from_another_request_in_either_order(running, client, scale):
    client.send_xapi([statement(1), statement(2)], scale)
    client.send_xapi([voiding(11, 1), voiding(13, 3)], scale)
    client.send_xapi([statement(3), statement(1)], scale)
    client.send_xapi([voiding(11, 1)], scale)
    settle(running.worker, scale)
    (learner,) = client.subjects(scale).subjects
    assert [each.id for each in client.responses(learner.subject, scale).responses] == [uuid(2)]
    assert (learner.responses, len(client.corrections(scale))) == (1, 2)


def test_a_file_voids_the_statements_of_an_earlier_file(running, client, scale, tmp_path):
    for night in [statement(1), statement(2)], [statement(3), voiding(11, 1)]:
        (tmp_path / "night.json").write_text(json.dumps(night))
        ogive(running, "send", tmp_path / "night.json", "--as-scale", scale)
    (learner,) = client.subjects(scale).subjects
    assert [each.id for each in client.responses(learner.subject, scale).responses] == [uuid(2), uuid(3)]


def test_nightly_files_count_only_their_new_rows(running, client, scale, tmp_path):
    rows = [{name: row[name] for name in ("subject", "item", "score", "time")} for row in ROWS]
    rows.insert(1, rows[0])  # two equal rows are two answers

    def send(part):
        write_csv(pl.DataFrame(part), tmp_path / "night.csv")
        return ogive(running, "send", tmp_path / "night.csv", "--as-scale", scale)

    assert "40 new, 0 repeated, 0 replaced" in send(rows[:40])
    assert "20 new, 40 repeated, 0 replaced" in send(rows[:60][::-1])
    regraded = [rows[50] | {"score": 1 - rows[50]["score"]}, *rows[51:]]
    assert "37 new, 9 repeated, 1 replaced" in send(regraded)

    client.erase("s0", scale)
    assert "0 new, 80 repeated, 0 replaced, 17 void or erased" in send(rows)
    with pytest.raises(RefusedError, match="no subject"):
        client.subject("s0", scale)
    assert f"{scale}".encode() + b"\xffs0" not in running.stored()
    assert client.send({"subject": "s0", "scale": scale, "score": 1, "time": START + 1e7}).sequence == 1


def test_an_erasure_takes_the_responses_that_are_now_the_subjects_and_no_others(running, client, scale):
    def answer(subject, session):
        return {"subject": subject, "scale": scale, "session": session, "id": subject + session, "score": 1}

    client.send_many(
        [answer("ada", "own"), answer("bo", "borrowed"), answer("bo", "own"), answer("dup", "all")]
    )
    client.correct(
        {"action": "merge", "where": {"subject": "bo", "session": "borrowed"}, "into": "ada"}, scale
    )
    client.correct({"action": "merge", "where": {"subject": "dup"}, "into": "ada"}, scale)
    with pytest.raises(RefusedError, match="merged into another"):
        client.erase("dup", scale)
    settle(running.worker, scale)
    assert client.subject("ada", scale).responses == 3

    client.erase("ada", scale)
    settle(running.worker, scale)
    assert [each.session for each in client.responses("bo", scale).responses] == ["own"]
    assert (client.subject("bo", scale).responses, client.scale(scale).subjects) == (1, 1)
    again = [answer("bo", "borrowed"), answer("dup", "all") | {"subject": "ada"}, answer("bo", "later")]
    assert [each.status for each in client.send_many(again)] == ["voided", "voided", "new"]


def test_an_export_since_a_merged_response_was_sent_again_voids_its_first_row(
    running, client, scale, tmp_path
):
    row = {"subject": "dup", "scale": scale, "id": "1", "item": "q1", "score": 1}
    client.send(row)
    client.correct({"action": "merge", "where": {"subject": "dup"}, "into": "ada"}, scale)
    settle(running.worker, scale)
    cursor = client.export(tmp_path, scale).cursor
    (first_key,) = pl.read_parquet(tmp_path / "responses.parquet")["key"]
    client.send(row | {"subject": "ada"})
    client.export(tmp_path, scale, since=cursor)
    changes = pl.read_parquet(tmp_path / "responses.parquet").select(pl.col("key") == first_key, "void")
    assert sorted(changes.rows()) == [(False, False), (True, True)]
    with pytest.raises(RefusedError, match="another scale"):
        client.export(tmp_path, "default", since=cursor)


def test_an_erased_opponent_stays_out_when_the_scale_is_recomputed(running, client, scale):
    names = {"p0": f"gone-{scale}"}
    rows = [
        row | {side: names.get(row[side], row[side]) for side in ("subject", "opponent")} for row in games()
    ]
    client.send_many(on(scale, rows))
    client.erase(names["p0"], scale)
    client.send_many(on(scale, rows))
    client.correct({"action": "void", "where": {"until": START + 1200}}, scale)
    settle(running.worker, scale)
    assert sorted(each.subject for each in client.leaderboard(scale)) == ["p1", "p2", "p3", "p4", "p5"]
    assert all(each.opponent != names["p0"] for each in client.responses("p1", scale).responses)


def test_a_history_past_its_limit_is_folded(running, client, scale):
    rows = on(scale, unfed(learners(subjects=1, days=120)))
    for start in range(0, len(rows), 100):
        client.send_many(rows[start : start + 100])
    page = until(lambda: (page := client.responses("s0", scale)).summarised and page)
    assert page.total + page.summarised == 1200
    assert {each.status for each in client.send_many(rows)} == {"repeat"}
    client.correct({"action": "void", "where": {"session": "day119"}}, scale)
    settle(running.worker, scale)
    assert client.subject("s0", scale).responses == client.scale(scale).responses == 1190


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_an_export_and_the_changes_since_add_up_to_the_next(running, client, scale, tmp_path, file_format):
    def export(name, *options):
        ogive(
            running, "export", "--scale", scale, "--out", tmp_path / name, "--format", file_format, *options
        )
        read = pl.read_parquet if file_format == "parquet" else pl.read_csv
        return {file.stem: read(file) for file in (tmp_path / name).glob(f"*.{file_format}")}

    rows = [row | {"tags": ["=a", "b"]} for row in on(scale, ROWS)]
    client.send_many(rows[:70])
    first = export("first")
    assert {name: len(table) for name, table in first.items() if name in ("responses", "alerts")} == {
        "responses": 70,
        "alerts": 0,
    }
    assert first["items"]["responses"].sum() == 70
    overall = first["abilities"].filter(pl.col("skill").is_null())
    assert dict(overall.select("subject", "theta").rows()) == {
        name: client.subject(name, scale).theta for name in overall["subject"]
    }
    again = read_table(tmp_path / "first" / f"responses.{file_format}").sort("time")
    assert again.select("id", "score", "time", "tags").rows() == [
        (row["id"], row["score"], row["time"], row["tags"]) for row in rows[:70]
    ]

    client.send_many(
        [*rows[70:], rows[0] | {"score": 0.5}, {"subject": "s1", "scale": scale, "id": "r1", "void": True}]
    )
    voided = client.correct(
        {"action": "void", "where": {"subject": "s2", "until": START + 100}}, scale
    ).responses
    changes = export("changes", "--since", tmp_path / "first")["responses"]
    assert len(changes) == len(rows) - 70 + 2 + voided
    summed = pl.concat([first["responses"], changes]).unique("key", keep="last").filter(~pl.col("void"))
    assert summed.sort("key").equals(export("whole")["responses"].sort("key"))
    assert len(export("nothing", "--since", tmp_path / "changes")["responses"]) == 0


@pytest.mark.parametrize(
    ("method", "query", "problem"),
    [
        ("DELETE", "?version=w04", "`version` is not a parameter of this route; it takes none"),
        ("DELETE", "?subject=other", "`subject` is not a parameter"),
        ("GET", "/next?skill=sums", "it takes candidates, session"),
        ("GET", "/next?session=a&session=b", "`session` is given twice"),
        ("GET", "/responses?since=soon", "`since` 'soon' is neither"),
    ],
)
def test_a_parameter_is_never_ignored(running, client, scale, method, query, problem):
    client.send({"subject": "ada", "scale": scale, "score": 1})
    reply = running.worker.request(method, f"/v1/scales/{scale}/subjects/ada{query}")
    assert reply.status == 400 and problem in reply.json()["error"]
    assert client.subject("ada", scale).responses == 1


def test_a_misspelt_scale_is_neither_corrected_nor_made(client, scale):
    with pytest.raises(RefusedError, match="there is no scale"):
        client.correct({"action": "void", "where": {"item": "q1"}}, scale)
    with pytest.raises(RefusedError, match="there is no scale"):
        client.scale(scale)
