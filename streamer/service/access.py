"""Who may ask queries over HTTP: the holder of the token or, with none, this machine's programs."""

import hmac
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from fastapi import HTTPException

from streamer.errors import SettingsError

TOKEN_VARIABLE = "STREAMER_QUERY_TOKEN"
TOKEN_FILE_VARIABLE = "STREAMER_QUERY_TOKEN_FILE"
SHORTEST_TOKEN = 16
_SET_A_TOKEN = f"start the daemon with {TOKEN_VARIABLE} or {TOKEN_FILE_VARIABLE}"


def read_token() -> bytes | None:
    """It is not a setting, because settings are stored and shown."""
    if text := os.environ.get(TOKEN_VARIABLE):
        origin, token = TOKEN_VARIABLE, os.fsencode(text).strip()
    elif path := os.environ.get(TOKEN_FILE_VARIABLE):
        try:
            origin, token = TOKEN_FILE_VARIABLE, Path(path).read_bytes().strip()
        except OSError as error:
            # The path is not repeated, as it may be the token, put in the wrong variable.
            raise SettingsError(f"{TOKEN_FILE_VARIABLE}: {error.strerror}") from None
    else:
        return None
    if len(token) < SHORTEST_TOKEN or not re.fullmatch(rb"[!-~]+", token):
        raise SettingsError(
            f"{origin}: a token needs at least {SHORTEST_TOKEN} ASCII characters, and no space; "
            "`openssl rand -hex 32` makes one"
        )
    return token


def _is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host or "").is_loopback
    return False


def _names_loopback(host_header: str) -> bool:
    with suppress(ValueError):
        return _is_loopback(urlsplit(f"//{host_header}").hostname)
    return False


class Access:
    def __init__(self, bound_address: str, token: bytes | None) -> None:
        self._is_local, self._token = _is_loopback(bound_address), token

    @property
    def summary(self) -> str:
        if self._token:
            return "queries need the token"
        return "queries too" if self._is_local else f"for queries, {_SET_A_TOKEN}"

    def check(self, headers: Mapping[str, str]) -> None:
        if self._token:
            scheme, _, given = headers.get("authorization", "").encode("latin-1").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), self._token):
                raise HTTPException(
                    HTTPStatus.UNAUTHORIZED,
                    "send the daemon's token as `Authorization: Bearer TOKEN`",
                    {"WWW-Authenticate": "Bearer"},
                )
        elif not self._is_local:
            raise HTTPException(
                HTTPStatus.FORBIDDEN, f"beyond loopback, queries need a token; {_SET_A_TOKEN}"
            )
        # Any page can make a browser post to loopback, or point a name of its own there.
        elif "origin" in headers or not _names_loopback(headers.get("host", "")):
            raise HTTPException(
                HTTPStatus.FORBIDDEN,
                "with no token, a query must be addressed to localhost and not come from a web "
                f"page; otherwise {_SET_A_TOKEN}",
            )
