"""The time given as `--start-at`."""

import re

import numpy as np
import pyarrow as pa

from streamer.errors import SettingsError
from streamer.sources.cells import TEXT
from streamer.sources.rulebook import Rulebook
from streamer.sources.showing import shown
from streamer.sources.stamps import MISSING, NUMBER, read_stamps
from streamer.sources.times import TimeBase


def read_start(text: str, times: TimeBase, book: Rulebook) -> int:
    """In ticks. It is written as the input's timestamps are, or in ISO 8601."""
    # Such a number is far likelier a date than a second in 1970.
    is_compact_date = re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", text)
    for time_format in book.time_format, "":
        stamps, unreadable = read_stamps(pa.array([text], TEXT), time_format)
        is_unclear = is_compact_date and stamps.form[0] == NUMBER
        if not (unreadable or is_unclear or stamps.form[0] == MISSING):
            ticks, outside = times.draft().ticks(stamps, np.zeros(1, np.bool_))
            if flaws := times.too_far_ahead(ticks, book.max_ahead):
                raise SettingsError(f'--start-at "{shown(text, 60)}" {flaws[0]}')
            if not outside:
                return int(ticks[0])
    raise SettingsError(
        f'--start-at "{shown(text, 60)}" is not a time of this input; write it as 2024-01-31, '
        "2024-01-31T12:00:00Z, or a number in the unit of the timestamps"
    )
