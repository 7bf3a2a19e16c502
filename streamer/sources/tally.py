"""The judgement on a whole input: could enough of it be read?"""

import re
from collections import Counter

from streamer.edge_rules import FieldPath
from streamer.errors import InputError
from streamer.events import Reject, place_name
from streamer.sources.rules import Outcome
from streamer.sources.scopes import Scope

# Reasons that differ only in a value or a count have one cause.
_PARTICULARS = re.compile(r'".*"|\(.*\)|\d+', re.DOTALL)


class Tally:
    """Counts an input's records, and keeps one example of each cause."""

    def __init__(self, source: str) -> None:
        self.records = self.learned = 0
        self._source = source
        self._is_for_nodes = False
        self._causes: Counter[str] = Counter()
        self._examples: dict[str, Reject] = {}
        self._unseen: list[FieldPath] | None = None

    def add(self, outcome: Outcome) -> None:
        self._is_for_nodes = outcome.book.is_for_nodes
        if self._is_for_nodes and len(outcome.events):
            place = place_name(outcome.records.origin, outcome.records.place, outcome.rows[0])
            raise InputError(f"{place}: this is an event; give the file as a source, not as nodes")
        self.records += len(outcome.records)
        self.learned += outcome.learned
        for reject in outcome.rejects.values():
            cause = _PARTICULARS.sub("", reject.reason)
            self._causes[cause] += 1
            self._examples.setdefault(cause, reject)
        if self._unseen is None:
            self._unseen = list(dict.fromkeys(outcome.book.declared_paths))
        if self._unseen and len(outcome.records):
            scope = Scope(outcome.records.columns, len(outcome.records))
            self._unseen = [path for path in self._unseen if not scope.holds(path)]

    @property
    def unseen_fields(self) -> list[str]:
        """The mapping's paths at which no record had a value."""
        return [path.text for path in self._unseen or ()]

    def causes(self) -> list[tuple[int, Reject]]:
        """How many rejects have each cause, with the first of them; the commonest first."""
        return [(count, self._examples[cause]) for cause, count in self._causes.most_common()]

    def check(self) -> None:
        """Raises InputError if there was no record, or none to learn, or mostly rejects."""
        if self.records == 0:
            raise InputError(f"{self._source}: there are no records; it is empty or only a header")
        self.check_rejects()
        if self.learned == 0 and self._is_for_nodes:
            raise InputError(
                f"{self._source}: none of the {self.records:,} records has both an id and "
                "features or a label; `streamer check --nodes` shows how they are read"
            )
        if self.learned == 0:
            cause = "no rule matches or ids are missing"
            if self.unseen_fields:
                cause += f" (no record has {' or '.join(self.unseen_fields)})"
            raise InputError(
                f"{self._source}: none of the {self.records:,} records gives an edge, as {cause}; "
                "`streamer check` shows how they are read"
            )

    def check_rejects(self) -> None:
        """Filtered records are left out, as they could hide that all the others are rejected."""
        if (rejected := self._causes.total()) > self.learned:
            count, example = self.causes()[0]
            raise InputError(
                f"{self._source}: {rejected:,} of {self.records:,} records were rejected, "
                f"{count:,} of them like {example.place}: {example.reason}. "
                f"That record is: {example.record}"
            )
