"""Opens kafka-python's clients securely, and tells a refusal from a broker that is away."""

import logging
import os
import ssl
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kafka.errors import KafkaConnectionError, KafkaTimeoutError
from kafka.net.compat import KafkaNetClient

from streamer.config import KafkaSettings
from streamer.errors import SettingsError
from streamer.sources.kafka.address import Topics

PASSWORD_VARIABLE = "STREAMER_KAFKA_PASSWORD"
KEY_PASSWORD_VARIABLE = "STREAMER_KAFKA_KEY_PASSWORD"
CONNECT_SECONDS = 4
REQUEST_SECONDS = 10

# The library passes TLS errors on only as text, so all refusals are known by theirs.
_REFUSALS = {
    ("SaslAuthenticationFailed",): (
        "the broker refused the user name or password; check kafka.username, and "
        f"{PASSWORD_VARIABLE} or kafka.password_file"
    ),
    ("UnsupportedSaslMechanism", "IllegalSaslState"): (
        "the broker does not offer this SASL mechanism on this port; check kafka.sasl"
    ),
    ("CERTIFICATE_VERIFY_FAILED",): (
        "the broker's certificate is not trusted, or is for another host; check kafka.ca_file"
    ),
    ("CERTIFICATE_REQUIRED", "BAD_CERTIFICATE", "ALERT_CERTIFICATE_", "UNKNOWN_CA"): (
        "the broker wants a client certificate that it trusts; "
        "check kafka.cert_file and kafka.key_file"
    ),
    ("InvalidReceiveError", "WRONG_VERSION_NUMBER"): (
        "the answer is not in the protocol expected; check the port and kafka.tls"
    ),
    ("AuthorizationFailed",): "the broker's ACLs deny this; grant the user access to the topic",
}

# It logs every failed attempt as an error. What matters of that is reported once, by the caller.
_library_logger = logging.getLogger("kafka")
_library_logger.propagate = False


class _Causes(logging.Handler):
    """Collects why connecting failed, which the library logs but reports only as a time-out."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: dict[str, None] = {}

    def emit(self, record: logging.LogRecord) -> None:
        for argument in record.args or ():
            if isinstance(argument, Exception) and not isinstance(argument, KafkaTimeoutError):
                self.texts[str(argument).removeprefix("KafkaConnectionError: ")] = None


class Cluster:
    """Where a cluster is and how to log in. Secrets are read once, here."""

    def __init__(self, topics: Topics, settings: KafkaSettings) -> None:
        self.topics = topics
        self._options = {
            "bootstrap_servers": list(topics.servers),
            "client_id": "streamer",
            "bootstrap_timeout_ms": CONNECT_SECONDS * 1000,
            "request_timeout_ms": REQUEST_SECONDS * 1000,
            "reconnect_backoff_max_ms": 1000,
            **_security_options(settings),
        }

    def open(self, client_class: Any, **options: Any) -> Any:
        """A connected consumer, producer or admin client, for the caller to close."""
        causes = _Causes()
        _library_logger.addHandler(causes)
        try:
            with ExitStack() as on_failure:
                # A client that fails to connect would leave its thread and sockets behind.
                def network(**configs: Any) -> Any:
                    made = KafkaNetClient(**configs)
                    on_failure.callback(made.close)
                    return made

                client = client_class(kafka_client=network, **self._options | options)
                on_failure.pop_all()
                return client
        except KafkaTimeoutError:
            raise KafkaConnectionError("; ".join(causes.texts) or "no answer") from None
        finally:
            _library_logger.removeHandler(causes)

    def raise_if_refused(self, error: Exception) -> None:
        """Raises SettingsError if trying again cannot help."""
        for signs, advice in _REFUSALS.items():
            if any(sign in str(error) for sign in signs):
                raise SettingsError(f"{self.topics}: {advice} ({error})") from None


def _security_options(settings: KafkaSettings) -> dict[str, Any]:
    options: dict[str, Any] = {"security_protocol": "SSL" if settings.tls else "PLAINTEXT"}
    if settings.tls:
        options["ssl_context"] = _tls_context(settings)
    elif settings.ca_file or settings.cert_file or settings.key_file:
        raise SettingsError("a certificate is set for Kafka, but TLS is off; set kafka.tls=true")
    if settings.sasl != "none":
        if not settings.username:
            raise SettingsError(f"kafka.sasl is {settings.sasl}; set kafka.username too")
        options |= {
            "security_protocol": f"SASL_{options['security_protocol']}",
            "sasl_mechanism": settings.sasl,
            "sasl_plain_username": settings.username,
            "sasl_plain_password": _password(settings),
        }
    return options


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file or None)
    except OSError as error:
        raise SettingsError(f"kafka.ca_file {settings.ca_file}: {error.strerror}") from None
    if settings.cert_file:
        # With no password at all, OpenSSL would ask for one on the terminal.
        key_password = os.environ.get(KEY_PASSWORD_VARIABLE, "")
        try:
            context.load_cert_chain(settings.cert_file, settings.key_file or None, key_password)
        except OSError as error:
            raise SettingsError(
                f"kafka.cert_file {settings.cert_file}: it or its key cannot be loaded "
                f"({error.strerror}); check kafka.key_file and {KEY_PASSWORD_VARIABLE}"
            ) from None
    return context


def _password(settings: KafkaSettings) -> str:
    password = os.environ.get(PASSWORD_VARIABLE, "")
    if not password and settings.password_file:
        try:
            password = Path(settings.password_file).read_text("utf-8").rstrip("\r\n")
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise SettingsError(f"kafka.password_file {settings.password_file}: {cause}") from None
    if not password:
        raise SettingsError(
            f"kafka.sasl is {settings.sasl}, but there is no password; "
            f"set {PASSWORD_VARIABLE} or kafka.password_file"
        )
    return password
