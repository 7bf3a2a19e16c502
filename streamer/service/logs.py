"""Log lines on standard error: plain on a terminal, one JSON object each elsewhere."""

import json
import logging
import sys
from datetime import UTC, datetime


def printable(text: object) -> str:
    """With control characters escaped, so that an id cannot steer a terminal or forge a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


class StderrHandler(logging.Handler):
    """Looks `sys.stderr` up for each line, because a progress bar replaces it while shown."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(f"{_plain(record) if sys.stderr.isatty() else _json(record)}\n")
        except OSError:
            self.handleError(record)


def log_to_stderr() -> None:
    logging.captureWarnings(True)
    for name in "streamer", "py.warnings":
        logger = logging.getLogger(name)
        logger.handlers = [StderrHandler()]
        logger.setLevel(logging.INFO)


def _traceback(record: logging.LogRecord) -> str | None:
    return logging.Formatter().formatException(record.exc_info) if record.exc_info else None


def _plain(record: logging.LogRecord) -> str:
    level = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
    line = f"{datetime.fromtimestamp(record.created):%X} {level}{printable(record.getMessage())}"
    return "\n".join(filter(None, [line, _traceback(record)]))


def _json(record: logging.LogRecord) -> str:
    fields = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "message": record.getMessage(),
        "traceback": _traceback(record),
    }
    return json.dumps({name: value for name, value in fields.items() if value is not None})
