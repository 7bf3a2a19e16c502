import subprocess
from contextlib import ExitStack

import pytest
from kafka import admin as acls

from streamer.config import KafkaSettings
from streamer.errors import SettingsError
from streamer.sources.kafka.address import parse_topics
from streamer.sources.kafka.clients import KEY_PASSWORD_VARIABLE, PASSWORD_VARIABLE, Cluster
from tests.broker import PASSWORD, USER
from tests.sources.kafka.helpers import Run, events, names, read_all


@pytest.fixture
def topic(broker):
    name = broker.create_topic()
    broker.produce(name, events(3))
    return name


@pytest.fixture
def tls(broker):
    return {"tls": True, "ca_file": str(broker.certificate)}


@pytest.fixture
def sasl(tls, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    return tls | {"sasl": "PLAIN", "username": USER}


def test_sasl_over_tls_reads_and_keeps_its_password(broker, topic, sasl, caplog):
    run = read_all(f"kafka://{broker.sasl_address}/{topic}", **sasl)
    assert run.sources == names(3)
    assert PASSWORD not in caplog.text + str(run.positions)


def test_scram_takes_its_password_from_a_file(broker, topic, tls, tmp_path):
    with broker.admin() as admin:
        mechanism = acls.ScramMechanism.SCRAM_SHA_512
        credential = acls.UserScramCredentialUpsertion("scrambler", mechanism, "se cret")
        admin.alter_user_scram_credentials([credential])
    (file := tmp_path / "password").write_text("se cret\n")
    login = {"sasl": "SCRAM-SHA-512", "username": "scrambler", "password_file": str(file)}
    assert read_all(f"kafka://{broker.sasl_address}/{topic}", **tls, **login).sources == names(3)


def test_a_client_key_may_have_a_password(broker, topic, tls, tmp_path, monkeypatch):
    key = tmp_path / "key.pem"
    encrypt = [
        "openssl",
        "pkey",
        "-in",
        broker.key,
        "-out",
        key,
        "-aes256",
        "-passout",
        "pass:open",
    ]
    subprocess.run(encrypt, check=True)
    url = f"kafka://{broker.mutual_tls_address}/{topic}"
    settings = tls | {"cert_file": str(broker.certificate), "key_file": str(key)}
    with pytest.raises(SettingsError, match=KEY_PASSWORD_VARIABLE):
        read_all(url, **settings)
    monkeypatch.setenv(KEY_PASSWORD_VARIABLE, "open")
    assert read_all(url, **settings).sources == names(3)


def test_each_refusal_is_fatal_and_named(broker, topic, tls, sasl, monkeypatch, caplog, capfd):
    monkeypatch.setenv(PASSWORD_VARIABLE, "hunter2")
    cases = {
        "refused the user name or password": (broker.sasl_address, sasl),
        "does not offer this SASL": (broker.sasl_address, sasl | {"sasl": "SCRAM-SHA-256"}),
        "certificate is not trusted": (broker.sasl_address, sasl | {"ca_file": ""}),
        "wants a client certificate": (broker.mutual_tls_address, tls),
        "check the port and kafka.tls": (broker.mutual_tls_address, {}),
    }
    with ExitStack() as stack:
        # Side by side, as each lasts until connecting times out.
        runs = {
            advice: stack.enter_context(Run(f"kafka://{address}/{topic}", live=True, **settings))
            for advice, (address, settings) in cases.items()
        }
        for advice, run in runs.items():
            with pytest.raises(SettingsError, match=advice) as caught:
                run.until(lambda: False)
            assert "hunter2" not in str(caught.value)
    assert "hunter2" not in caplog.text + capfd.readouterr().err


@pytest.mark.parametrize("allowed", ["DESCRIBE", "DESCRIBE_CONFIGS"])
def test_a_missing_acl_is_fatal(broker, topic, sasl, allowed):
    # A topic that has any ACL allows nothing else.
    resource = acls.ResourcePattern(acls.ResourceType.TOPIC, topic)
    operation = acls.ACLOperation[allowed]
    with broker.admin() as admin:
        admin.create_acls(
            [acls.ACL(f"User:{USER}", "*", operation, acls.ACLPermissionType.ALLOW, resource)]
        )
    with (
        Run(f"kafka://{broker.sasl_address}/{topic}", live=True, **sasl) as run,
        pytest.raises(SettingsError, match="ACLs deny"),
    ):
        run.until(lambda: False)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"sasl": "PLAIN"}, "set kafka.username"),
        ({"sasl": "PLAIN", "username": "u"}, PASSWORD_VARIABLE),
        ({"sasl": "PLAIN", "username": "u", "password_file": "absent"}, "absent: No such file"),
        ({"tls": True, "ca_file": "absent"}, "absent: No such file"),
        ({"ca_file": "ca.pem"}, "set kafka.tls"),
    ],
)
def test_incomplete_settings_fail_before_connecting(settings, advice):
    with pytest.raises(SettingsError, match=advice):
        Cluster(parse_topics(["kafka://127.0.0.1:1/t"]), KafkaSettings(**settings))
