"""Any value as bounded text, for a message."""

import re
import reprlib

MAX_SHOWN_CHARACTERS = 500
# Where a reject's reason has the record's values.
QUOTED_OR_BRACKETED = re.compile(r'".*"|\(.*\)', re.DOTALL)

# Shown on a terminal, these would move the cursor or change colours.
_ESCAPED_CONTROLS = {code: repr(chr(code))[1:-1] for code in range(32) if chr(code) != "\t"}
_brief = reprlib.Repr()
_brief.maxdict = _brief.maxlist = 20
_brief.maxlevel = 4
_brief.maxstring = _brief.maxother = _brief.maxlong = 100


def shown(value: object, limit: int = MAX_SHOWN_CHARACTERS) -> str:
    """Any value as text of bounded length that can be stored as UTF-8."""
    if isinstance(value, str):
        text = value[: limit + 1].encode(errors="backslashreplace").decode()
    elif isinstance(value, bytes):
        text = value[: 4 * limit].decode(errors="backslashreplace").removesuffix("\n")
    else:
        try:
            text = _brief.repr(value)
        except ValueError:  # Python refuses to print an integer of thousands of digits.
            text = "..."
    text = text.translate(_ESCAPED_CONTROLS)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def without_values(reason: str) -> str:
    """A reject's reason for a log, which no erasure can reach."""
    return QUOTED_OR_BRACKETED.sub("(...)", reason)
