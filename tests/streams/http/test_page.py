"""The service's own page in Chromium, and the lists behind it."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from deploy.programs import program
from ogive.streams import Client, Response
from ogive.streams.queries.throttled_cache import ThrottledCache
from tests.streams.harness import Service, answers, collapse, spell

PATIENCE_MS = 180_000  # plots are drawn at a low priority
ADMIN, READER = "admin-admin-admin", "reader-reader-reader"
TOKENS = {
    "admin": {"secret": ADMIN, "rights": ["administer"]},
    "reader": {"secret": READER, "rights": ["read"], "scales": ["arena"]},
}
MARKUP = """<img src=x onerror="document.title='run'">&amp;{{ 7*7 }}'/../?#"""


def send(client, events, scale):
    client.send_many(Response(**event | {"scale": scale}) for event in events)


def hourly(events):
    return [event | {"time": 1.7e9 + 3600 * hour} for hour, event in enumerate(events)]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        Service(tmp_path_factory.mktemp("page"), tokens=json.dumps(TOKENS)) as service,
        Client(service.start().url, token=ADMIN) as client,
    ):
        send(client, answers(12, subjects=250, skill="sums"), "school")
        for subject, share_right in (("strong", 0.9), ("weak", 0.2)):
            send(client, hourly(spell(subject, share_right, 60, judge="gpt")), "arena")
        send(client, hourly(spell("strong", 0.8, 60, opponent="rival")), "arena")
        send(client, spell("ada", 0.7, 60, tutor="bo"), "helped")
        yield client


@pytest.fixture(scope="module")
def browser():
    # No name resolves, so nothing beyond this machine can be reached.
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=[offline])


@pytest.fixture
def visit(browser, client):
    """Opens the page. Afterwards, its script must not have failed, nor its policy have refused anything."""
    faults, contexts = [], []

    def visit(token=ADMIN, **query):
        contexts.append(browser.new_context(http_credentials={"username": "", "password": token}))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(client.url) or faults.append(request.url))
        page.goto(f"{client.url}/?{urlencode(query)}")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


def test_from_the_scales_through_a_search_to_a_subject(visit, client):
    page, ranked = visit(), client.subjects("school", limit=250).subjects
    page.get_by_role("link", name="school 250 subjects · 3,000 responses").click()
    names = page.locator("#leaderboard td a")
    expect(names).to_have_text([row.subject for row in ranked[:20]])
    page.get_by_role("link", name="Next").click()
    expect(names).to_have_text([row.subject for row in ranked[20:40]])
    search = page.get_by_role("searchbox")
    search.press_sequentially("S24")
    expect(names).to_have_text([row.subject for row in ranked if "s24" in row.subject])
    expect(search).to_be_focused()

    page.get_by_role("link", name="s24", exact=True).click()
    expect(page.locator("#trajectory svg [style*='stroke-dasharray:5']")).to_have_count(1)  # the forecast
    expect(page.locator("#trajectory svg [style*='fill-opacity']")).to_have_count(
        2
    )  # its band and the past's
    summary = client.subject("s24", "school")
    shown = page.locator("#rat .values span").all_inner_texts()
    assert [float(text.replace("\N{MINUS SIGN}", "-")) for text in shown] == pytest.approx(
        sorted(summary.estimates), abs=0.05
    )
    expect(page.locator("#skills td.name")).to_have_text(["sums"])


def test_judges_stand_beside_models_and_tutors_are_listed(visit):
    page = visit(scale="arena")
    expect(page.locator("#overlays figure:has(svg) strong")).to_contain_text(["Ability", "Judges' severity"])
    expect(page.locator("#overlays .legend").first.locator("span")).to_have_text(["rival", "strong", "weak"])
    expect(page.locator("#judges")).to_contain_text("gpt")
    page.get_by_role("link", name="rival").click()  # only ever an opponent
    expect(page.locator("#trajectory svg")).to_be_visible()
    expect(visit(scale="helped").locator("#tutors td").first).to_have_text("bo")


def test_an_alert_arrives_is_accepted_and_is_erased_and_names_stay_text(visit, client):
    page = visit(scale=MARKUP)
    expect(page.locator("#alerts")).to_contain_text("None so far")
    page.evaluate("window.isSamePage = true")
    send(client, hourly(collapse(MARKUP, skill=MARKUP, version=MARKUP)), MARKUP)
    card = page.locator(".alert.regression").first
    expect(card.get_by_role("link")).to_have_text(MARKUP)
    expect(page.locator("#overlays .legend")).to_contain_text(MARKUP[:30])
    accepted = card.get_by_role("button").get_attribute("data-alert")
    card.get_by_role("button", name="Accept").click()
    expect(page.locator(".alert.accepted")).to_have_count(1)
    assert [alert.id for alert in client.alerts(MARKUP, "accepted")] == [accepted]
    assert page.evaluate("window.isSamePage") and not page.locator("img").count()

    card.get_by_role("link").click()
    expect(page.locator("h1, #skills td.name, #versions td.name")).to_have_text([MARKUP] * 3)
    assert not page.locator("img").count()
    client.erase(MARKUP, MARKUP)
    expect(page.locator("h1")).to_have_text("Not found")
    expect(page.locator(".alert")).to_have_count(0)


def test_a_reader_sees_its_own_scales_and_is_told_when_the_page_is_not_live(visit):
    page = visit(READER)
    expect(page.locator("a.scale strong")).to_have_text(["arena"])
    expect(page.locator("a.scale td").first).to_have_text("strong")
    page.context.set_offline(True)
    expect(page.get_by_role("status")).to_have_text("Not live: no connection")
    page.context.set_offline(False)
    expect(page.get_by_role("status")).to_have_text("Live")


def test_a_page_of_another_origin_cannot_use_a_service_without_tokens(browser, embedded):
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    worker, page = embedded.start(), browser.new_page()
    post = "url => fetch(url, {method: 'POST', mode: 'no-cors', body: '%s'}).then(() => 1, () => 0)"
    post %= json.dumps({"subject": "ada", "score": 1})
    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as elsewhere:
        threading.Thread(target=elsewhere.serve_forever, daemon=True).start()
        for origin, status in ((f"http://127.0.0.1:{elsewhere.server_port}", 404), (worker.url, 200)):
            page.goto(origin, timeout=PATIENCE_MS)
            page.evaluate(post, f"{worker.url}/v1/responses")
            assert worker.request("GET", "/v1/scales/default/subjects/ada").status == status
        elsewhere.shutdown()
    page.close()


def test_a_costly_value_is_made_once_for_all_and_the_last_one_serves_meanwhile():
    async def watch():
        kept, gate, made = ThrottledCache(), asyncio.Event(), []

        async def make():
            await gate.wait()
            made.append(len(made) + 1)
            return made[-1]

        async def fail():
            raise OSError

        assert await kept.get("a", make, rest=0, patience=0) is None
        watchers = asyncio.gather(*(kept.get("a", make, rest=0) for _ in range(3)))
        await asyncio.sleep(0)
        gate.set()
        assert await watchers == [1, 1, 1]
        gate.clear()
        assert await kept.get("a", make, rest=0, patience=0, version="v") == 1
        gate.set()
        assert [await kept.get("a", make, rest=0, version="v") for _ in range(2)] == [2, 2]
        with pytest.raises(OSError):
            await kept.get("a", fail, rest=0)
        assert await kept.get("a", make, rest=0) == 3
        assert await kept.get("a", make, rest=1e15) == 3

    # Playwright keeps an event loop running in the main thread.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, watch()).result()
