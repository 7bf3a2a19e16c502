"""Asks a schema registry, by Confluent's REST API, what a schema id stands for."""

import base64
import os
import ssl
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

import msgspec

from streamer.config import CREDENTIALS_VARIABLE, RegistrySettings
from streamer.errors import InputError, SettingsError

REQUEST_SECONDS = 5
# The registry's own codes for a subject, a version or a schema that it does not hold.
_NOT_HELD = (40401, 40402, 40403)
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class RegistryAwayError(InputError):
    """Asking again later may succeed."""


class Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class Registered(msgspec.Struct):
    schema: str
    kind: str = msgspec.field(default="AVRO", name="schemaType")
    references: list[Reference] | None = None


class _Failure(msgspec.Struct):
    error_code: int


class Registry:
    """Secrets are read once, here."""

    def __init__(self, settings: RegistrySettings) -> None:
        self.url = settings.url.rstrip("/")
        self._credentials = _credentials(settings)
        try:
            self._tls = ssl.create_default_context(cafile=settings.ca_file or None)
        except OSError as error:
            raise SettingsError(f"registry.ca_file {settings.ca_file}: {error.strerror}") from None

    def schema(self, schema_id: int) -> Registered | None:
        """None if the registry does not hold it."""
        return self._get(f"schemas/ids/{schema_id}")

    def referred_to(self, schema: Registered) -> list[str]:
        """The texts of the schemas whose types `schema` uses, each after those that it uses."""
        seen: set[Reference] = set()
        texts: list[str] = []

        def follow(user: Registered) -> None:
            for each in user.references or ():
                if each not in seen:
                    seen.add(each)
                    path = f"subjects/{quote(each.subject, safe='')}/versions/{each.version}"
                    if used := self._get(f"{path}?deleted=true"):
                        follow(used)
                        texts.append(used.schema)

        follow(schema)
        return texts

    def _get(self, path: str) -> Registered | None:
        request = Request(f"{self.url}/{path}", headers={"Accept": "application/json"})
        if self._credentials:
            token = base64.b64encode(self._credentials).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        try:
            with urlopen(request, timeout=REQUEST_SECONDS, context=self._tls) as answer:
                return msgspec.json.decode(answer.read(), type=Registered)
        except HTTPError as error:
            with error:
                self._require_not_held(error)
            return None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", None) or error
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise SettingsError(
                    f"{self.url}: the registry's certificate is not trusted, or is for another "
                    "host; check registry.ca_file"
                ) from None
            raise RegistryAwayError(f"{self.url} does not answer ({cause})") from None
        except msgspec.DecodeError:
            raise self._no_registry() from None

    def _require_not_held(self, error: HTTPError) -> None:
        if error.code >= HTTPStatus.INTERNAL_SERVER_ERROR or error.code in _PASSING:
            raise RegistryAwayError(f"{self.url} answers with status {error.code}") from None
        if error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise SettingsError(
                f"{self.url}: the registry refuses access (status {error.code}); check "
                f"{CREDENTIALS_VARIABLE} or registry.credentials_file"
            ) from None
        try:
            if msgspec.json.decode(error.read(), type=_Failure).error_code in _NOT_HELD:
                return
        except msgspec.DecodeError:
            pass
        raise self._no_registry() from None

    def _no_registry(self) -> SettingsError:
        return SettingsError(f"{self.url}: this is not a schema registry; check registry.url")


def _credentials(settings: RegistrySettings) -> bytes:
    credentials = os.fsencode(os.environ.get(CREDENTIALS_VARIABLE, ""))
    if credentials or not settings.credentials_file:
        return credentials
    try:
        return Path(settings.credentials_file).read_bytes().rstrip(b"\r\n")
    except OSError as error:
        raise SettingsError(
            f"registry.credentials_file {settings.credentials_file}: {error.strerror}"
        ) from None
