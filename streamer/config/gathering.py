"""Settings from a file, the environment and the command line."""

import difflib
import logging
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from streamer.config.resolving import KEYS, flatten
from streamer.errors import SettingsError

log = logging.getLogger(__name__)

PREFIX = "STREAMER_"
# These, like the names below, are without the prefix, which would make any two look alike.
_KEYS_BY_NAME = {key.upper().replace(".", "_"): key for key in KEYS}
# Read where they are used, because a setting would be stored and shown.
_SECRETS = (
    "KAFKA_PASSWORD",
    "KAFKA_KEY_PASSWORD",
    "QUERY_TOKEN",
    "QUERY_TOKEN_FILE",
    "REGISTRY_CREDENTIALS",
)
# What Kubernetes adds for each Service whose name starts with `streamer`.
_OF_A_SERVICE = re.compile(r"(\w+_)?(SERVICE_HOST|SERVICE_PORT\w*|PORT_\d+_(TCP|UDP|SCTP)\w*)")
_SERVICE_ADDRESS = re.compile(r"(tcp|udp|sctp)://")
_OF_THE_TESTS = re.compile(r"DATA|REQUIRE_\w+")
# From this likeness to a known name on, an unknown one is taken for a misspelling.
_LIKENESS = 0.85


def gather(
    file: Path | None, environment: Mapping[str, str], assignments: Sequence[str]
) -> dict[str, Any]:
    """Dotted keys from a TOML file, then `STREAMER_*` variables, then `KEY=VALUE` texts."""
    given: dict[str, Any] = {}
    if file is not None:
        try:
            given |= flatten(tomllib.loads(file.read_text(encoding="utf-8-sig")))
        except (OSError, ValueError) as error:
            raise SettingsError(f"{file}: {error}") from None
    for variable, value in sorted(environment.items()):
        if variable.startswith(PREFIX):
            name = variable.removeprefix(PREFIX)
            if name in _KEYS_BY_NAME:
                _override(given, _KEYS_BY_NAME[name], value)
            elif not _has_another_use(name, value):
                _report_unknown(name)
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise SettingsError(f"--set {assignment}: write KEY=VALUE, such as model.dim=128")
        _override(given, key.strip(), value.strip())
    return given


def _override(given: dict[str, Any], key: str, value: str) -> None:
    """A whole table, such as `ttl`, also replaces the single entries given before it."""
    for entry in [entry for entry in given if entry.startswith(f"{key}.")]:
        del given[entry]
    given[key] = value


def _has_another_use(name: str, value: str) -> bool:
    is_address = name.endswith("PORT") and _SERVICE_ADDRESS.match(value)
    is_foreign = is_address or _OF_A_SERVICE.fullmatch(name) or _OF_THE_TESTS.fullmatch(name)
    return name in _SECRETS or bool(is_foreign)


def _report_unknown(name: str) -> None:
    """The environment is shared, so only what was surely meant as a setting is refused."""
    for table in "ttl", "relations":
        if name.startswith(f"{table.upper()}_"):
            raise SettingsError(
                f"{PREFIX}{name} is no setting, as a variable cannot spell every name; give the "
                f"whole table as JSON in {PREFIX}{table.upper()}, or use --set {table}.NAME..."
            )
    known = [*_KEYS_BY_NAME, *_SECRETS]
    if nearest := difflib.get_close_matches(name.upper(), known, n=1, cutoff=_LIKENESS):
        raise SettingsError(
            f"the variable {PREFIX}{name} is no setting; the nearest is {PREFIX}{nearest[0]}"
        )
    log.warning("The variable %s%s is no setting, and is not used", PREFIX, name)
