"""Random draws that depend only on the seed, a number and a purpose, so there is no state."""

import numpy as np

from streamer.kernels import inlined

# Purposes.
NEGATIVE, WALK, REHEARSAL_WALK, REHEARSAL_NEGATIVE, NEIGHBOURHOOD, FIRST_VECTOR, SAMPLE = range(7)
SURROUNDINGS, DROPOUT, LESSON, REHEARSAL_START = range(7, 11)


@inlined
def scramble(value: int) -> int:
    """SplitMix64's output function, cut to 63 bits so that the result is never negative."""
    bits = np.uint64(value) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@inlined
def draw(seed: int, number: int, purpose: int) -> int:
    """The first draw for an event, walk or node `number`; `scramble` gives each next one."""
    return scramble(scramble(scramble(seed) ^ number) ^ purpose)


@inlined
def below(bits: int, bound: int) -> int:
    """A draw as a whole number in [0, bound). A product is faster, but overflows past 2³¹."""
    return ((bits >> 31) * bound) >> 32 if bound <= 2**31 else bits % bound
