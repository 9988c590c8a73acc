import pytest

from tests.streams.harness import Service


@pytest.fixture
def service(tmp_path, kafka_hosts, redis_url):
    with Service(tmp_path, kafka_hosts, redis_url) as service:
        yield service


@pytest.fixture
def embedded(tmp_path):
    with Service(tmp_path) as service:
        yield service
