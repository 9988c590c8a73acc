"""Forecasts and item alerts in the running service."""

import csv
import json

import pytest
from typer.testing import CliRunner

from benchmarks.time_worlds import DAY, course, releases, season
from ogive.cli.main import app
from ogive.reports.pages.forecast import when
from ogive.streams import RefusedError, Response
from ogive.streams.files import format_bank
from tests.streams.harness import until


def test_a_registered_forecast_is_scored_once_and_outlives_the_worker(embedded):
    world, worker = course(31, subjects=40, sittings=6), embedded.start()
    worker.client.load_bank(format_bank(world.bank))
    early = [each for each in world.responses if each.time <= world.times[int(each.subject[1:]), 4]]
    worker.client.send_many(early)
    due = world.times[0, 5] - DAY / 2
    written = worker.client.register_forecast("s0", at=due)
    assert (written.time, written.made, written.measured) == (due, world.times[0, 4], None)
    assert worker.client.register_forecast("s0", at=due) == written
    with pytest.raises(RefusedError, match="not after the last time"):
        worker.client.register_forecast("s0", at=due - 400 * DAY)
    plan = worker.request("GET", "/v1/scales/default/subjects/s0/plan?budget=30&ahead=4w").json()
    assert sum(sitting["items"] for sitting in plan["sittings"]) == 30

    worker.stop()
    worker = embedded.start()
    worker.client.send_many(each for each in world.responses if each not in early)
    path = "/v1/scales/default/subjects/s0/forecasts"
    (scored,) = until(
        lambda: [f for f in worker.request("GET", path).json() if f["time"] == due and f["measured"]]
    )
    assert scored["mean"] == written.mean and abs(scored["measured"] - world.truth[0, 5]) < 1

    # The service also makes its own, once it has fitted the scale, for subjects that go on answering.
    def has_scored_its_own():
        clock.append(clock[-1] + 30 * DAY)
        worker.client.send_many(Response("s1", n % 2, f"q{n}", time=clock[-1]) for n in range(12))
        return worker.metric("ogive_forecasts_scored_total") >= 2

    clock = [world.times[1, 5]]
    until(has_scored_its_own)
    record = worker.request("GET", "/v1/scales/default/forecasts").json()
    assert record["registered"] >= record["scored"] >= max(record["covered"], 2) and record["log_score"] < 0

    done = CliRunner().invoke(app, ["forecast", "--url", worker.url, "--subject", "s0", "--ahead", "30d"])
    assert done.exit_code == 0 and when("time", world.times[0, 5] + 30 * DAY) in done.output


def test_two_workers_withhold_a_broken_item_until_its_alert_is_accepted(service):
    world, (one, two) = season(23, "reversed", items=12, length=12, subjects=600), service.start_two()
    one.client.load_bank(format_bank(world.bank))
    (item,) = world.changed
    until(lambda: two.client.next("new").bank_version == 1)
    one.client.send_many(world.responses[:3600])
    until(lambda: [scale for scale in two.client.scales().scales if scale.responses == 3600])
    one.client.send_many(world.responses[3600:])

    (alert,) = until(lambda: [alert for alert in two.client.alerts() if alert.name == item])
    assert (alert.role, alert.status) == ("item", "firing")
    until(lambda: all(worker.client.next("new", candidates=[item]).done for worker in (one, two)))
    until(lambda: one.metric("ogive_items_withheld") + two.metric("ogive_items_withheld") >= 1)
    assert two.client.accept(alert.id).status == "accepted"
    until(lambda: all(worker.client.next("new", candidates=[item]).next_item for worker in (one, two)))


def test_a_contaminated_model_is_flagged(embedded):
    (bank, responses), client = releases(26, memorised=0.6, is_shuffled=False), embedded.start().client
    client.load_bank(format_bank(bank))
    client.send_many(responses)
    found = {(alert.basis, alert.kind, alert.status) for alert in client.alerts()}
    assert found == {("contamination", "drift", "firing"), ("rerun", "improvement", "resolved")}
    assert abs(client.subject("model").theta) < 0.35


def test_the_command_forecasts_a_file(tmp_path):
    world = course(31, subjects=30, growth=0.2)
    rows = [
        json.dumps({"subject": r.subject, "item": r.item, "score": r.score, "time": r.time})
        for r in world.responses
    ]
    (file := tmp_path / "log.jsonl").write_text("\n".join(rows))
    done = CliRunner().invoke(
        app, ["forecast", str(file), "--ahead", "4w", "--goal", "3", "--out", str(tmp_path)]
    )
    assert done.exit_code == 0 and "The 90% intervals held" in done.output
    points = list(csv.DictReader((tmp_path / "forecasts.csv").open()))
    assert len(points) == 60 and float(points[1]["time"]) - float(points[0]["time"]) == pytest.approx(
        28 * DAY
    )
    assert (
        sum(
            float(later["mean"]) - float(now["mean"])
            for now, later in zip(points[::2], points[1::2], strict=True)
        )
        > 0
    )
    assert len((tmp_path / "goals.csv").read_text().splitlines()) == 31
    assert (tmp_path / "report.html").read_text().count("<svg") == 18

    refused = CliRunner().invoke(app, ["forecast", str(file), "--at", "2001-01-01"])
    assert refused.exit_code == 2 and "is not after the last time" in refused.output
