"""xAPI, Caliper, ASSISTments and DataShop, as files."""

import json

import pytest

from ogive.formats.tables import batches
from ogive.formats.text import source
from ogive.streams.files import read_responses, read_table
from tests.platforms import ITEM, LEARNER, VERBS, edx_submission, envelope, grade, statement, uuid, voiding


@pytest.fixture
def save(tmp_path):
    def save(content, name="export.json"):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return save


def responses(path, overrides=None):
    return [chunk.parse(at) for chunk in read_responses(path, overrides) for at in range(len(chunk.lines))]


def rows(path, *columns, **overrides):
    """The same from both readers."""
    table = read_table(path, overrides)
    assert [(each.subject, each.item, each.score) for each in responses(path, overrides)] == table.select(
        "subject", "item", "score"
    ).rows()
    return table.select(columns).rows()


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


class TestXapi:
    @pytest.mark.parametrize(
        "pack",
        [
            json.dumps,
            lines,
            lambda statements: json.dumps({"statements": statements[::-1], "more": ""}, indent=1),
            lambda statements: lines({"statements": [each]} for each in statements),
            lambda statements: lines({"_id": 1, "statement": each} for each in statements),
            lambda statements: lines({"_index": "s", "_source": each} for each in statements),
            lambda statements: lines({"event_id": 1, "event": each} for each in statements),
            lambda statements: lines({"event_id": 1, "event": json.dumps(each)} for each in statements),
        ],
        ids=["array", "lines", "result", "pages", "store", "Elasticsearch", "ClickHouse", "as text"],
    )
    def test_every_packing_gives_the_answers_in_order_of_time(self, save, pack):
        path = save(pack([statement(1), statement(2, result={"success": False})]))
        assert rows(path, "subject", "item", "score", "id", "time") == [
            ("ada@example.org", "urn:q1", 1, uuid(1), 1767225601),
            ("ada@example.org", "urn:q2", 0, uuid(2), 1767225602),
        ]

    @pytest.mark.parametrize(
        ("actor", "subject"),
        [
            ({"account": {"homePage": "https://lms.example/", "name": "007"}}, "007@https://lms.example"),
            ({"openid": "https://id.example/ada", "name": "Ada"}, "https://id.example/ada"),
            ({"mbox_sha1sum": "AB" * 20}, "ab" * 20),
            ({"objectType": "Group", "mbox": "mailto:team@example.org"}, "team@example.org"),
        ],
        ids=["account", "openid", "hash", "group"],
    )
    def test_actors(self, save, actor, subject):
        assert rows(save(json.dumps(statement(1, actor=actor), indent=2)), "subject") == [(subject,)]

    @pytest.mark.parametrize(
        ("result", "expected"),
        [
            ({"score": {"raw": 5, "min": 0, "max": 10, "scaled": 0}, "success": False}, (5, 0, 10)),
            ({"score": {"raw": 3, "min": 1, "max": 5}}, (3, 1, 5)),
            ({"score": {"raw": -1, "max": 4}}, (0, 0, 4)),
            ({"score": {"raw": 7, "scaled": 0.7}, "success": True}, (0.7, 0, 1)),
            ({"score": {"scaled": -0.25}}, (0, 0, 1)),
            ({"score": {"raw": 7}, "success": True}, (1, 0, 1)),
        ],
    )
    def test_scores(self, save, result, expected):
        assert rows(save(statement(1, result=result)), "score", "min_score", "max_score") == [expected]

    def test_what_holds_no_score_of_an_item_is_counted(self, save, caplog):
        def activity(**definition):
            return {"id": "urn:a", "definition": definition}

        skipped = [
            statement(2, object=activity(type="http://adlnet.gov/expapi/activities/assessment")),
            statement(3, object=activity(interactionType="compound")),
            statement(4, verb={"id": VERBS + "passed"}),
            statement(5, result={"response": "An essay."}),
            statement(6, result={"score": {"raw": 0, "max": 0}}),
            statement(7, result={"score": {"raw": 1}}),
            statement(8, verb={"id": VERBS + "launched"}, result=None),
            statement(9, actor={"objectType": "Group", "member": []}),
        ]
        kept = statement(1, verb={"id": "urn:verbs/evaluated"}, object=activity(interactionType="choice"))
        path = save([*skipped, kept])
        assert [each.id for each in responses(path)] == [uuid(1)]
        assert caplog.messages == [
            f"{path}: skipped 8 (totals of a quiz or a course: 3; answers with no score: 2;"
            " scores with no maximum: 1; events that are no answers: 1;"
            " scores of no known learner or item: 1)"
        ]

    def test_a_voided_or_repeated_statement_is_dropped_wherever_it_is(self, save, monkeypatch, caplog):
        monkeypatch.setattr(source, "BLOCK_CHARACTERS", 1)
        path = save(lines([voiding(8, 1), *map(statement, (1, 2, 3, 2)), voiding(9, 3)]))
        assert rows(path, "id") == [(uuid(2),)]
        assert "voided statements: 2" in caplog.text

    @pytest.mark.parametrize(
        ("fields", "message"),
        [
            ({"actor": {"name": "Ada"}}, "needs an `account`"),
            ({"result": {"score": {"raw": 5, "max": 4}}}, "`raw` must lie"),
            ({"result": {"score": {"scaled": 80}}}, "`scaled` is outside"),
            ({"object": {}}, "needs an `id`"),
            ({"timestamp": "soon"}, "`time` is 'soon'"),
        ],
    )
    def test_a_bad_statement_is_rejected_alone(self, save, fields, message):
        path = save([statement(1), statement(2, **fields), statement(3)])
        chunks = list(read_responses(path))
        assert sorted(row for chunk in chunks for row in chunk.rows) == [1, 2, 3]
        assert [row for chunk in chunks for row in chunk.faults] == [2]
        with pytest.raises(ValueError, match=f"export.json:2: .*{message}"):
            read_table(path)

    @pytest.mark.parametrize("block", [1, 10_000])
    def test_open_edx_tells_of_an_answer_twice_and_it_counts_once(self, save, monkeypatch, caplog, block):
        monkeypatch.setattr(source, "BLOCK_CHARACTERS", block)
        twice = [*edx_submission(1), *edx_submission(3)]
        path = save(lines([*twice, *edx_submission(10, parts=2), *edx_submission(20, "drag-and-drop-v2")]))
        assert rows(path, "id") == [(uuid(number),) for number in (2, 4, 12, 13, 20)]
        assert "second statements of one answer: 2" in caplog.text

    def test_attempts_count_where_nothing_else_tells_of_them(self, save):
        assert len(rows(save([edx_submission(1)[0], edx_submission(3)[0]]), "id")) == 2

    def test_an_item_may_be_passed_once_and_failed_once(self, save):
        item = {"id": "urn:q", "definition": {"interactionType": "choice"}}
        verbs = enumerate(["failed", "completed", "passed", "completed"])
        path = save([statement(n, verb={"id": VERBS + verb}, object=item) for n, verb in verbs])
        assert rows(path, "id") == [(uuid(0),), (uuid(2),)]

    def test_a_statement_without_an_id_gets_the_same_one_each_time(self, save):
        first, second = (statement(n, id=None, object={"id": "urn:q"}) for n in (1, 2))
        ids = rows(save([first, second, first]), "id")
        assert len(set(ids)) == len(ids) == 2
        assert rows(save([second | {"stored": "2026-03-01T00:00:00Z"}]), "id") == ids[1:]
        assert len(rows(save([statement(1, id=None, timestamp=None)] * 2), "score")) == 2

    def test_a_store_may_give_a_retry_another_id_and_a_voided_statement_may_be_issued_again(self, save):
        copies = [statement(1, id=uuid(number)) for number in (1, 2, 3)]
        assert rows(save([*copies, voiding(9, 1)]), "id") == [(uuid(2),)]

    def test_the_option_and_the_duration_are_kept_and_typed_text_is_not(self, save):
        result = {"success": True, "response": "b[,]c", "duration": "PT1M2.5S"}
        activities = [{"id": kind, "definition": {"interactionType": kind}} for kind in ("choice", "fill-in")]
        path = save([statement(n, object=each, result=result) for n, each in enumerate(activities)])
        assert rows(path, "choice", "seconds") == [("b[,]c", 62.5), (None, 62.5)]

    def test_what_measurement_does_not_need_is_not_checked(self, save):
        quiz = {"id": "urn:quiz", "definition": {"type": "urn:types/assessment"}}
        total = statement(2, object=quiz, result={"score": {"raw": 12, "max": 10, "scaled": 1.4}})
        answer = statement(1, result={"success": True, "response": 3.5, "duration": 7}, context=[])
        assert rows(save([answer, total]), "id") == [(uuid(1),)]

    def test_long_iris_stay_distinct(self, save):
        path = save([statement(n, object={"id": f"urn:{'x' * 300}{n}"}) for n in (1, 2)])
        assert len(set(rows(path, "item"))) == 2

    def test_a_mapping_adds_fields_and_filters(self, save):
        key = "https://lms.example/skill"
        path = save(
            [statement(n, context={"extensions": {key: f"k{n}"}, "platform": f"p{n}"}) for n in (1, 2)]
        )
        mapping = {"skill": f"context.extensions.{key}", "where": {"context.platform": "p2"}}
        assert rows(path, "item", "skill", mapping=mapping) == [("urn:q2", ["k2"])]


class TestCaliper:
    def test_the_learner_is_the_assignee(self, save):
        assert rows(save(grade(1)), "subject", "item", "score", "max_score", "id", "time") == [
            (LEARNER, ITEM, 3, 4, f"urn:uuid:{uuid(1)}", 1767225601)
        ]

    def test_every_event_of_an_envelope_has_a_row_of_its_own(self, save, monkeypatch):
        monkeypatch.setattr(batches, "BLOCK_CHARACTERS", 1)
        path = save(lines([envelope(grade(1), grade(2)), envelope(grade(3), grade(4))]))
        assert [row for chunk in read_responses(path) for row in chunk.rows] == [1, 2, 3, 4]

    def test_entities_may_be_described_beside_the_event(self, save):
        item = {"id": ITEM, "type": "AssessmentItem", "maxScore": 5}
        attempt = {"id": "urn:attempt", "type": "Attempt", "assignee": LEARNER, "assignable": ITEM}
        event = grade(1, object="urn:attempt", generated={"type": "Score", "scoreGiven": 6})
        assert rows(save(envelope(item, event, attempt)), "subject", "score", "max_score") == [
            (LEARNER, 5, 5)
        ]

    def test_an_item_named_by_iri_is_told_by_its_attempt(self, save, caplog):
        attempt = {"assignee": LEARNER, "assignable": ITEM}
        events = [
            grade(1, object=attempt | {"isPartOf": "urn:attempt-at-quiz"}),
            grade(2, object=attempt),
            grade(3, object=attempt | {"assignable": {"id": "urn:quiz", "type": "Assessment"}}),
            grade(4, type="AssessmentItemEvent", action="Completed"),
            grade(5, type="NavigationEvent", action="NavigatedTo"),
        ]
        assert [each.id for each in responses(save(envelope(*events)))] == [f"urn:uuid:{uuid(1)}"]
        assert (
            "skipped 4 (scores of no known learner or item: 1; totals of a quiz or a course: 1;"
            in caplog.text
        )


class TestAssistments:
    EXPORT = (
        "order_id,user_id,problem_id,original,correct,skill_id,skill_name,answer_text\n"
        "100,7,p2,1,0,1,Area,4\n"
        "99,7,p1,0,1,1,Area,\n"
        "101,8,p1,1,1,,,\n"
        "100,7,p2,1,0,12,Ratio,4\n"
        "100,7,p2,1,0,12,Ratio,4\n"
        "102,7,p2,1,1,1_12,Area,5\n"
    )

    @pytest.mark.parametrize("block", [1, 1000])
    def test_an_answer_counts_once_with_all_its_skills_in_order(self, save, monkeypatch, block):
        monkeypatch.setattr(source, "BLOCK_CHARACTERS", block)
        others = "".join(f"{n},9,p9,1,1,5,Mean,\n" for n in range(200, 240))
        path = save(self.EXPORT + others + "99,7,p1,0,1,5,Mean,\n", "export.csv")
        assert rows(path, "id", "subject", "item", "score", "skill")[:5] == [
            ("99", "7", "p1", 1, ["1", "5"]),
            ("100", "7", "p2", 0, ["1", "12"]),
            ("101", "8", "p1", 1, None),
            ("102", "7", "p2", 1, ["1", "12"]),
            ("200", "9", "p9", 1, ["5"]),
        ]

    def test_the_option_and_the_time_taken_are_kept_where_known(self, save):
        text = (
            "order_id,user_id,problem_id,correct,ms_first_response,answer_id\n1,7,p,1,2500,31\n2,7,p,0,-4,\n"
        )
        assert rows(save(text, "export.csv"), "id", "seconds", "choice") == [
            ("1", 2.5, "31"),
            ("2", None, None),
        ]

    def test_a_typed_answer_need_not_be_utf8(self, save):
        text = self.EXPORT + "".join(f"{n},9,p9,1,1,5,Mean,{'½' * (n > 230)}\n" for n in range(200, 240))
        assert len(rows(save(text.encode("latin-1"), "export.csv"), "id")) == 44

    def test_a_mapping_refines_it(self, save):
        mapping = {"skill": "skill_name", "where": {"original": 1}}
        assert rows(save(self.EXPORT, "export.csv"), "id", "skill", mapping=mapping) == [
            ("100", ["Area", "Ratio"]),
            ("101", None),
            ("102", ["Area"]),
        ]


def tabbed(*table):
    return "".join(row.replace(" | ", "\t") + "\n" for row in table)


class TestDataShop:
    @pytest.mark.parametrize(
        ("heading", "right", "wrong"), [("First Attempt", "correct", "hint"), ("Correct First Attempt", 1, 0)]
    )
    def test_student_steps(self, save, heading, right, wrong):
        text = tabbed(
            "Exported for the spring term",
            f"Anon Student Id | Problem Name | Step Name | First Transaction Time | {heading}"
            " | KC (Single-KC) | KC (Default) | Opportunity (Default)",
            f'S1 | P1 | "x"+1 | 2026-01-01 00:00:09.0 | {right} | All | [Rule: a; b]~~Add | 1~~1',
            f"S1 | P1 | R1 | 2026-01-01 00:00:05.0 | {wrong} | All |  | ",
            f'S1 | P2 | R1 | 2026-01-01 00:00:09.0 | {right} | All | "Add, fast" | 2',
            f"S1 | P2 | R1 | 2026-01-01 00:00:09.0 | {right} | All | Carry | 1",
            "S1 | P3 | R1 | 2026-01-01 00:00:10.0 |  | All | Add | 3",
        )
        assert rows(save(text, "steps.txt"), "subject", "item", "score", "skill", "time") == [
            ("S1", "P1/R1", 0, None, 1767225605),
            ("S1", 'P1/"x"+1', 1, ["[Rule: a; b]", "Add"], 1767225609),
            ("S1", "P2/R1", 1, ["Add, fast", "Carry"], 1767225609),
        ]

    def test_of_transactions_only_first_attempts_count(self, save, caplog):
        text = tabbed(
            "Transaction Id | Anon Student Id | Session Id | Time | Problem Name | Step Name"
            " | Attempt At Step | Outcome | KC (Default) | KC Category (Default) | KC (Default) | KC (Other)",
            "t1 | S1 | a | 2026-01-01 00:00:01 | P1 |  |  |  |  |  |  | ",
            "t2 | S1 | a | 2026-01-01 00:00:02 | P1 | R1 | 1.0 | HINT | Add | x | Carry | y",
            "t3 | S1 | a | 2026-01-01 00:00:03 | P1 | R1 | 2 | CORRECT | Add | x | Carry | y",
            f"t4 | S1 | a | 2026-01-01 00:00:04 | P1 | {'R' * 300} | 1 | CORRECT |  | x | Add | y",
            "t5 | S1 | a | 2026-01-01 00:00:05 | P2 | R1 | 1 | STUDY | Add | x |  | y",
        )
        assert rows(save(text, "transactions.txt"), "id", "score", "skill", "session") == [
            ("t2", 0, ["Add", "Carry"], "a"),
            ("t4", 1, ["Add"], "a"),
        ]
        assert "no answers: 1; later attempts at a step: 1; answers with no score: 1" in caplog.text
