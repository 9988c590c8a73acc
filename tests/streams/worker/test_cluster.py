"""The service on a real Redis Cluster."""

from collections import Counter

from redis import Redis

from ogive.streams import Response
from tests.streams.harness import Service, answers, assert_exact, until, with_ids


def test_two_workers_a_failover_and_a_backup_on_three_primaries(tmp_path, kafka_hosts, cluster_urls):
    events = with_ids(answers(20))
    with Service(tmp_path, kafka_hosts, cluster_urls[0]) as service:
        service.fail_over_quickly()
        first, second = service.start_two(bank=service.bank)
        service.send(events[:400])
        service.decisions(400)
        # The other worker answers half of these, through the cluster's channels.
        decisions = first.client.send_many(Response(**event) for event in events[400:600])
        assert [each.id for each in decisions] == [event["id"] for event in events[400:600]]
        first.kill()
        service.send(events[600:])
        assert_exact(service, second, events)
        assert second.responses_by_item() == Counter(event["item"] for event in events)
        for url in cluster_urls:
            with Redis.from_url(url) as primary:
                assert primary.keys(f"{service.name}:*:subjects")
        assert "subjects 40" in service.ogive("backup", tmp_path / "copy", "--pause").stdout
        until(lambda: not second.unreadiness())
