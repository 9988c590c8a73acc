"""Small xAPI statements and Caliper events. The number gives each its id and its second."""

VERBS = "http://adlnet.gov/expapi/verbs/"
CALIPER = "http://purl.imsglobal.org/ctx/caliper/v1p2"
LEARNER, ITEM = "https://lms.example/people/7", "https://lms.example/quiz/1/items/2"


def uuid(number):
    return f"abcdef00-0000-4000-8000-{number:012d}"


def statement(number, **fields):
    whole = {
        "id": uuid(number),
        "actor": {"mbox": "mailto:ada@example.org"},
        "verb": {"id": VERBS + "answered"},
        "object": {"id": f"urn:q{number}"},
        "result": {"success": True},
        "timestamp": f"2026-01-01T00:00:{number:02d}Z",
        "version": "1.0.0",
    }
    return {name: value for name, value in (whole | fields).items() if value is not None}


def voiding(number, target):
    reference = {"objectType": "StatementRef", "id": uuid(target).upper()}
    return statement(number, verb={"id": VERBS + "voided"}, object=reference, result=None)


def edx_submission(number, block="problem", parts=0):
    """What Open edX tells of one graded block: `evaluated` for a problem and its parts, and `attempted`."""
    activities = "http://adlnet.gov/expapi/activities/"
    block_id = f"https://lms.example/xblock/block-v1:A+B+C+type@{block}+block@b{parts}"
    points = {"score": {"min": 0, "max": 2, "raw": 1, "scaled": 0.5}, "success": False}
    interaction = {"type": activities + "cmi.interaction", "interactionType": "choice"}
    evaluated = {"id": "https://w3id.org/xapi/acrossx/verbs/evaluated"}
    whole = {
        "objectType": "GroupActivity" if parts else "Activity",
        "id": block_id,
        "definition": interaction,
    }
    question = {"id": block_id, "definition": {"type": activities + "question"}}
    told = [statement(number, verb={"id": VERBS + "attempted"}, object=question, result=points)]
    if block == "problem":
        told.append(statement(number + 1, verb=evaluated, object=whole, result=points))
    for part in range(parts):
        activity = {"id": f"{block_id}_{part}", "definition": interaction}
        context = {"contextActivities": {"parent": [whole]}}
        told.append(statement(number + 2 + part, verb=evaluated, object=activity, context=context))
    return told


def grade(number, **fields):
    item = {"id": ITEM, "type": "AssessmentItem"}
    return {
        "@context": CALIPER,
        "id": f"urn:uuid:{uuid(number)}",
        "type": "GradeEvent",
        "actor": {"id": "https://lms.example/marker", "type": "SoftwareApplication"},
        "action": "Graded",
        "object": {"id": f"urn:attempt:{number}", "type": "Attempt", "assignee": LEARNER, "assignable": item},
        "generated": {"id": f"urn:score:{number}", "type": "Score", "scoreGiven": 3, "maxScore": 4},
        "eventTime": f"2026-01-01T00:00:{number:02d}.000Z",
    } | fields


def envelope(*data, **fields):
    sent = {"sensor": "https://lms.example/sensor", "sendTime": "2026-01-01T00:01:00.000Z"}
    return sent | {"dataVersion": CALIPER, "data": list(data)} | fields
