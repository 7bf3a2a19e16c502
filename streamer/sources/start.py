"""The time given as `--start-at`."""

import numpy as np
import pyarrow as pa

from streamer.errors import SettingsError
from streamer.sources.cells import TEXT
from streamer.sources.rulebook import Rulebook
from streamer.sources.showing import shown
from streamer.sources.stamps import MISSING, read_stamps
from streamer.sources.times import TimeBase


def read_start(text: str, times: TimeBase, book: Rulebook) -> int:
    """In ticks. It is written as the input's timestamps are, or in ISO 8601."""
    for time_format in book.time_format, "":
        stamps, unreadable = read_stamps(pa.array([text], TEXT), time_format)
        if not unreadable and stamps.form[0] != MISSING:
            ticks, outside = times.draft().ticks(stamps, np.zeros(1, np.bool_))
            if not outside:
                return int(ticks[0])
    raise SettingsError(
        f'--start-at "{shown(text, 60)}" is not a time of this input; write it as 2024-01-31, '
        "2024-01-31T12:00:00Z, or a number in the unit of the timestamps"
    )
