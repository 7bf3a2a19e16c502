import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamer.graph.squeezing import HALF, expand, squeeze

WORDS = st.sampled_from([0, 1, -1, 2**32, -(2**63)]) | st.integers(-(2**63), 2**63 - 1)


@given(st.lists(WORDS, max_size=70))
def test_words_come_back_from_a_mask_for_each_group_and_the_halves_that_are_not_zero(words):
    halves = np.array([7, *words, 7], np.int64).view(HALF)
    out, restored = np.empty(200, HALF), np.full(len(words) + 2, 7, np.int64)
    end = squeeze(halves, 1, len(words), out, 3)
    assert end - 3 == np.count_nonzero(halves[2:-2]) - (-len(words) // 16)
    assert expand(out[:end], 3, restored.view(HALF), 1, len(words)) == end
    assert restored.tolist() == [7, *words, 7]


def test_nothing_is_written_to_a_buffer_that_may_be_too_short():
    out = np.zeros(100, HALF)
    assert squeeze(np.ones(64, HALF), 0, 32, out[:65], 0) > 65
    assert not out.any()
