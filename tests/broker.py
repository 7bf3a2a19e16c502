"""A real Apache Kafka broker on loopback. A test folder's conftest imports the `broker` fixture."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition
from kafka.errors import RetriableError

SCRIPT = Path(__file__).parents[1] / "deploy" / "local-kafka" / "broker"
USER, PASSWORD = "reader", "correct-horse-battery"
# Read on import, because the tests run with the STREAMER_ variables cleared.
SERVICES_ARE_REQUIRED = bool(os.environ.get("STREAMER_REQUIRE_SERVICES"))
_START_SECONDS = 120
_SHARED = pytest.StashKey()


def require_programs(*names):
    """Skips the test if a program is missing, or fails it where services are required."""
    if missing := [name for name in names if not shutil.which(name)]:
        give_up = pytest.fail if SERVICES_ARE_REQUIRED else pytest.skip
        give_up(f"{' and '.join(missing)} must be installed to test against the real service")


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


class Broker:
    """One broker with its data in `folder`.

    With `secure`, it also checks ACLs, and listens at `sasl_address` (SASL over TLS) and at
    `mutual_tls_address`. Both show `certificate`, and the second wants it from the client too.
    """

    def __init__(self, folder, *, secure=False, properties=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.certificate, self.key = self.folder / "certificate.pem", self.folder / "key.pem"
        self._ports = free_ports(4)
        self.address, self._controller_address, self.sasl_address, self.mutual_tls_address = (
            f"127.0.0.1:{port}" for port in self._ports
        )
        self._properties = {"log.cleaner.backoff.ms": 500}
        self._properties |= (self._secure_properties() if secure else {}) | (properties or {})
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """Returns once the broker answers."""
        subprocess.run([SCRIPT, "--fetch-only"], check=True, timeout=600)
        port, controller_port, *_ = map(str, self._ports)
        command = [SCRIPT, "--port", port, "--controller-port", controller_port]
        command += ["--data", self.folder, *(f"{k}={v}" for k, v in self._properties.items())]
        log = self.folder / "broker.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(command, stdout=output, stderr=output)
        deadline = time.monotonic() + _START_SECONDS
        while not self._is_listening():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"the broker did not start:\n{log.read_text()[-4000:]}")
            time.sleep(0.1)
        self.admin().close()

    def stop(self):
        self._process.terminate()
        self._process.wait(_START_SECONDS)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def restart(self):
        self.stop()
        self.start()

    @property
    def pid(self):
        return self._process.pid

    def url(self, *topics):
        return f"kafka://{self.address}/{','.join(topics)}"

    def admin(self):
        return KafkaAdminClient(bootstrap_servers=self.address)

    def producer(self, **options):
        options = {"linger_ms": 5, "batch_size": 2**17} | options
        return closing(KafkaProducer(bootstrap_servers=self.address, **options))

    def create_topic(self, name=None, *, partitions=1, configs=None):
        """Returns the name, which is a new one unless given."""
        name = name or f"topic-{uuid.uuid4().hex[:8]}"
        layout = {"num_partitions": partitions, "replication_factor": 1, "configs": configs or {}}
        with self.admin() as admin:
            admin.create_topics({name: layout}, wait_for_metadata=True)
        return name

    def delete_topic(self, name):
        with self.admin() as admin:
            admin.delete_topics([name])

    def add_partitions(self, topic, total):
        with self.admin() as admin:
            admin.create_partitions({topic: total})

    def delete_records(self, topic, before, partition=0):
        """Does what retention does."""
        with self.admin() as admin:
            admin.delete_records({TopicPartition(topic, partition): before})

    def group_offsets(self, group):
        """By topic and partition; empty while the broker is still setting up groups."""
        offsets = {}
        with self.admin() as admin, suppress(RetriableError):
            offsets = admin.list_group_offsets(group)[group]
        return {tuple(partition): each.offset for partition, each in offsets.items()}

    def produce(self, topic, messages, *, partition=0, **options):
        """Sends bytes as they are, None as a tombstone, and anything else as JSON.

        With `partition=None`, the messages go to each partition in turn.
        """
        with self.producer(**options) as producer:
            targets = sorted(producer.partitions_for(topic)) if partition is None else [partition]
            sends = [
                producer.send(topic, encoded(message), b"key", partition=targets[n % len(targets)])
                for n, message in enumerate(messages)
            ]
            producer.flush(_START_SECONDS)
            for send in sends:
                send.get()

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._ports[0])) == 0

    def _secure_properties(self):
        request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=local-kafka"
        files = ["-keyout", self.key, "-out", self.certificate]
        subprocess.run(
            [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1", *files],
            check=True,
            capture_output=True,
        )
        keystore = self.folder / "keystore.pem"
        keystore.write_text(self.key.read_text() + self.certificate.read_text())
        login = "listener.name.sasl_ssl.{}.sasl.jaas.config"
        module = "org.apache.kafka.common.security.{}LoginModule required {};"
        return {
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{self._controller_address},"
            f"SASL_SSL://{self.sasl_address},SSL://{self.mutual_tls_address}",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificate,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            login.format("plain"): module.format("plain.Plain", f'user_{USER}="{PASSWORD}"'),
            login.format("scram-sha-512"): module.format("scram.Scram", ""),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "allow.everyone.if.no.acl.found": "true",
        }


def encoded(message):
    return message if isinstance(message, bytes | None) else json.dumps(message).encode()


@pytest.fixture(scope="session")
def broker(pytestconfig):
    """A secure broker that creates no topic unasked. A test that stops it must start it again."""
    # Each conftest that imports this makes a fixture of its own, so the run holds the broker.
    if _SHARED not in pytestconfig.stash:
        require_programs("java", "mvn", "openssl")
        stack = ExitStack()
        pytestconfig.add_cleanup(stack.close)
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="streamer-kafka-"))
        shared = Broker(folder, secure=True, properties={"auto.create.topics.enable": "false"})
        pytestconfig.stash[_SHARED] = stack.enter_context(shared)
    return pytestconfig.stash[_SHARED]
