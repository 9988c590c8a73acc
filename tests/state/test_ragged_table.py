import numpy as np

from ogive.state.subject.packing import IDS
from ogive.state.subjects import Subjects


def test_a_shelf_that_grows_keeps_every_row_and_drops_what_subjects_moved_out_of():
    subjects = Subjects()
    slots = [subjects.add("default", name) for name in "abc"]
    for key in range(1, 301):
        for slot in slots[: 1 + key % 3]:
            subjects.row(slot, IDS, key)["arrival"] = key + slot
    subjects.enlarge(IDS)
    ragged_table = subjects.records.ragged_tables[IDS]
    assert ragged_table.used[0] == 512 + 256 + 128
    for slot in slots:
        keys = [key for key in range(1, 301) if key % 3 >= slot]
        assert subjects.rows(slot, IDS)["key"].tolist() == keys
        assert [subjects.row(slot, IDS, key)["arrival"] for key in keys] == np.add(keys, slot).tolist()
