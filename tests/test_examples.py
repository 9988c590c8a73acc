"""Runs the examples in docstrings. The source imports only as `ogive.*`, so pytest cannot collect them."""

import doctest
import importlib
from pathlib import Path

import pytest

from tests.source import FOLDERS, ROOT
from tests.streams.harness import Service

MODULES_WITH_EXAMPLES = [
    ".".join(["ogive", *file.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__")
    for folder in FOLDERS
    for file in sorted((ROOT / folder).rglob("*.py"))
    if ">>> " in file.read_text("utf-8")
]


@pytest.fixture(scope="module")
def service_names(tmp_path_factory):
    """What the clients' examples take as given. They share one service, each on a scale of its own."""
    with Service(tmp_path_factory.mktemp("service")) as service:
        worker = service.start()
        yield {"client": worker.client, "url": worker.url}


@pytest.fixture
def kafka_names(tmp_path, kafka_hosts, redis_url):
    with Service(tmp_path, kafka_hosts, redis_url) as service:
        service.start()
        yield {"kafka": service.kafka}


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_examples(name, tmp_path, monkeypatch, request):
    given = {}
    if name == "ogive.streams.client.kafka":
        given = request.getfixturevalue("kafka_names")
    elif name.startswith("ogive.streams.client."):
        given = request.getfixturevalue("service_names")
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(name)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.testmod(module, extraglobs=given, optionflags=flags)
    assert failed == 0
    assert attempted == Path(module.__file__).read_text("utf-8").count(">>> "), "doctest missed an example"
