import numpy as np
import pytest

from streamer.examples import BLANK
from streamer.graph.numbering import SlotIndex


@pytest.mark.parametrize("change", [{3: BLANK}, {10: BLANK}, {11: 12}, {12: 12}, {12: 11, 11: 12}])
def test_numbers_are_their_own_slots_with_no_table_until_one_is_not(change):
    index, asked = SlotIndex(), np.arange(-1, 20)
    slots = {number: number for number in range(1, 11)}
    for run in np.array_split(np.arange(1, 11), 3):
        index.enter(run, run)
    assert len(index.entries) == 1
    assert index.slots_of(asked).tolist() == [slots.get(number, BLANK) for number in asked]
    index.enter(np.array(list(change)), np.array(list(change.values())))
    slots |= change
    assert index.slots_of(asked).tolist() == [slots.get(number, BLANK) for number in asked]
