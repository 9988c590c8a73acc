import numpy as np

from ogive.streams import Response
from ogive.streams.files import parse_bank
from tests.streams.harness import DIFFICULTIES, answers, until

# The steps follow the difficulty, and nobody has answered the last two items.
TABLE = "item,b,steps\n" + "".join(f"q{n},,{round(2 * b + 4)}\n" for n, b in enumerate(DIFFICULTIES))
TABLE += "short,,1\nlong,,7\n"


def test_every_worker_serves_new_items_from_what_the_scale_has_learned(service):
    first, second = service.start_two()
    first.client.send_many([Response(**event) for event in answers(30, subjects=150)])
    assert first.client.load_bank(TABLE.encode()) == 1

    one, other = (parse_bank(worker.client.export_bank()) for worker in (first, second))
    assert one.b[-2] < -0.8 and one.b[-1] > 0.8
    assert np.flatnonzero(one.is_predicted).tolist() == [60, 61]
    np.testing.assert_allclose([one.b, one.b_sd], [other.b, other.b_sd])

    second.client.send_many([Response(f"s{number}", 0, "short") for number in range(150)])
    until(lambda: first.responses_by_item()["short"] == 150)
    later = parse_bank(first.client.export_bank())
    assert later.b[-2] > one.b[-2] + 0.3 and later.is_predicted[-2]


def test_a_bank_in_the_settings_is_predicted_before_the_first_response(embedded):
    rows = "".join(f"q{n},{b:.3f},{round(2 * b + 4)}\n" for n, b in enumerate(DIFFICULTIES))
    embedded.bank.write_text(f"item,b,steps\n{rows}long,,7\n")
    bank = parse_bank(embedded.start(bank=embedded.bank).client.export_bank())
    assert bank.is_predicted[-1] and 1.2 < bank.b[-1] < 1.8
