"""Average precision, from the scores of true targets and of one negative for each."""

import numpy as np
from numpy.typing import NDArray

EVENTS_PER_AP_GROUP = 200

Scores = NDArray[np.float32]


def average_precision(true: Scores, false: Scores) -> float:
    """The mean, over true scores, of the precision among all scores at least as high."""
    true_above = len(true) - np.searchsorted(np.sort(true), true)
    false_above = len(false) - np.searchsorted(np.sort(false), true)
    return float(np.mean(true_above / (true_above + false_above)))


def grouped_average_precision(true: Scores, false: Scores) -> float:
    """AP of each 200 events in turn, averaged, as in the published benchmarks."""
    groups = [
        slice(at, at + EVENTS_PER_AP_GROUP) for at in range(0, len(true), EVENTS_PER_AP_GROUP)
    ]
    return float(np.mean([average_precision(true[group], false[group]) for group in groups]))
