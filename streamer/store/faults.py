"""Turns what RocksDB and the file system raise into a cause and a remedy."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from streamer.errors import StateError

DAMAGE = "Corruption", "No such file", "does not exist", "Input/output error"
NO_SPACE = "No space left", "quota exceeded", "Quota exceeded"

# What to do, by words in the cause; the first that matches applies.
Remedies = Mapping[str, str]
COMMON_REMEDIES: Remedies = {
    "Permission denied": "give this user the right to read and write the folder",
    "Not a directory": "name a folder, not a file",
    "Too many open files": "raise the limit on open files, as with `ulimit -n`",
}
RESTORE = "the state is damaged and has been left in place: restore it from a backup"
GENERAL_REMEDY = "mend the cause and run again; nothing committed has been deleted"


@contextmanager
def explained(failure: str, remedies: Remedies) -> Iterator[None]:
    """`failure` gives the place, and what could not be done there."""
    try:
        yield
    except Exception as error:
        # rocksdict raises nothing more specific than Exception itself.
        if type(error) is not Exception and not isinstance(error, OSError):
            raise
        cause, known = str(error).replace("\n ", ""), {**COMMON_REMEDIES, **remedies}
        remedy = next((known[words] for words in known if words in cause), GENERAL_REMEDY)
        raise StateError(f"{failure}: {cause}; {remedy}") from error
