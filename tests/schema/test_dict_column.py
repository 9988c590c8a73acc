import numpy as np
import pytest

from ogive.schema.dict_column import DictColumn


def test_slices_convert_each_cell_once_between_them():
    column, asked = DictColumn.of(["ada", "bo", "unused"])[np.array([0, 1, 1, 0])], []

    def length(name):
        asked.append(name)
        return len(name)

    assert [column[:2].numbers(length).tolist(), column[2:].numbers(length).tolist()] == [[3, 2], [2, 3]]
    assert asked == ["ada", "bo"]


def test_a_failed_look_up_and_another_table_leave_no_stale_number():
    column, table = DictColumn.of(["ada", "bo"]), {"ada": 5}
    with pytest.raises(KeyError):
        column.numbers(table.__getitem__)
    table["bo"] = -1
    assert column.numbers(table.__getitem__).tolist() == [5, -1]
    assert column.numbers({"ada": 0, "bo": 1}.__getitem__).tolist() == [0, 1]


def test_what_is_left_of_earlier_blocks_does_not_pile_up():
    rest = DictColumn.of([])
    for block in range(20):
        names = [f"{block}-{row}" for row in range(100)]
        joined = DictColumn.joined([rest, DictColumn.of(names)])
        assert joined.tolist() == rest.tolist() + names
        rest = joined[-10:]
    assert len(rest.cells) == 110
