"""What can be known of the deployment files without an engine, a cluster or a running systemd."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import kubernetes_validate
import pytest
import yaml

from streamer.cli import main
from streamer.cli.run import GAP_EXIT_CODE
from streamer.config import KEYS, gather, resolve
from streamer.service.probes import parse_address
from streamer.sources.kafka.address import parse_topics
from tests.deploy.helpers import DEPLOY, HANG_SECONDS, ROOT, compose_services, load, succeed

DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
UNIT = (DEPLOY / "streamer.service").read_text()
SERVICE, STATEFUL_SET = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
POD = STATEFUL_SET["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
COMPOSE = compose_services()


def find(pattern, text):
    return re.search(pattern, text, re.MULTILINE)[1]


def unit_command():
    arguments = find(r"^Environment=ARGUMENTS=(.*)", UNIT)
    return shlex.split(find(r"^ExecStart=(.*)", UNIT).replace("$ARGUMENTS", arguments))[1:]


DAEMONS = {
    "image": json.loads(find(r"^CMD (.*)", DOCKERFILE)),
    "compose": shlex.split(COMPOSE["streamer"]["command"]),
    "systemd": unit_command(),
    "kubernetes": CONTAINER["args"],
}


def parsed(arguments):
    name, *rest = arguments
    return main.commands[name].make_context(name, rest).params


def require(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    return program


@pytest.fixture
def installed_unit(tmp_path):
    """Pointed at this environment, because systemd checks that the program exists."""
    unit = tmp_path / "streamer.service"
    unit.write_text(UNIT.replace("/opt/streamer/bin", str(Path(sys.executable).parent)))
    return unit


@pytest.mark.parametrize("deployment", DAEMONS)
def test_the_daemons_command_line_parses(deployment):
    options = parsed(DAEMONS[deployment])
    parse_topics(options["sources"])
    resolve(gather(None, {}, options["assignments"]))
    # In a container, loopback is out of reach of a scraper; on a host, it is the safe choice.
    host = "127.0.0.1" if deployment == "systemd" else "0.0.0.0"
    assert parse_address(options["listen"]) == (host, int(find(r"^EXPOSE (\d+)", DOCKERFILE)))


@pytest.mark.parametrize("deployment", ["image", "compose", "kubernetes"])
def test_state_snapshots_and_kernels_have_a_folder_each_on_the_volume(deployment):
    options = parsed(DAEMONS[deployment])
    kernels = find(r"NUMBA_CACHE_DIR=(\S+)", DOCKERFILE)
    folders = {PurePosixPath(each) for each in (options["state"], options["export"], kernels)}
    volume = {
        "image": find(r"^VOLUME (\S+)", DOCKERFILE),
        "compose": COMPOSE["streamer"]["volumes"][0].split(":")[1],
        "kubernetes": CONTAINER["volumeMounts"][0]["mountPath"],
    }[deployment]
    assert [str(folder.parent) for folder in folders] == [volume] * 3


def test_the_generator_feeds_the_topic_that_is_created_and_followed():
    lines = COMPOSE["generator"]["command"][0].splitlines()
    generate, produce = (parsed(shlex.split(line.split("streamer ")[1])) for line in lines)
    assert produce["file"] == generate["out"]
    assert parsed(DAEMONS["compose"])["sources"] == (produce["topic"],)
    url = urlsplit(produce["topic"])
    assert url.path == "/" + find(r"--topic (\S+)", COMPOSE["topic"]["command"])
    assert f"://{url.netloc}," in COMPOSE["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_every_streamer_variable_is_a_setting():
    texts = [DOCKERFILE, UNIT, json.dumps(POD), (ROOT / "docs" / "deploy.md").read_text()]
    used = set(re.findall(r"STREAMER_[A-Z_]+", "\n".join(texts)))
    assert used
    assert used <= {"STREAMER_" + key.upper().replace(".", "_") for key in KEYS}


def test_the_image_is_built_only_from_files_that_reach_the_builder():
    copies = re.findall(r"^COPY (?!--from)(.*) \S+$", DOCKERFILE, re.MULTILINE)
    copied = {name for names in copies for name in names.split()}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert [name for name in copied if not (ROOT / name).exists()] == []


def test_the_pod_runs_as_the_images_user_who_is_not_root():
    context = POD["securityContext"]
    assert find(r"^USER (\S+)", DOCKERFILE) == "{runAsUser}:{fsGroup}".format(**context)
    assert context["runAsUser"] != 0


def test_compose_publishes_ports_on_loopback_only():
    ports = [port for service in COMPOSE.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


def test_grafana_and_prometheus_find_what_compose_provides():
    (job,) = load(DEPLOY / "prometheus" / "prometheus.yml")["scrape_configs"]
    provisioning = DEPLOY / "grafana" / "provisioning"
    (source,) = load(provisioning / "datasources" / "prometheus.yml")["datasources"]
    for address in job["static_configs"][0]["targets"][0], urlsplit(source["url"]).netloc:
        service, port = address.split(":")
        assert COMPOSE[service]["ports"][0].endswith(f":{port}")
    mounts = {each.split(":")[1]: each.split(":")[0] for each in COMPOSE["grafana"]["volumes"]}
    (provider,) = load(provisioning / "dashboards" / "streamer.yml")["providers"]
    assert DEPLOY / mounts["/etc/grafana/provisioning"] == provisioning
    assert (DEPLOY / mounts[provider["options"]["path"]] / "streamer.json").exists()


def test_systemd_does_not_restart_the_daemon_at_a_gap():
    assert str(GAP_EXIT_CODE) in find(r"^RestartPreventExitStatus=(.*)", UNIT).split()


def test_systemd_accepts_the_unit(installed_unit):
    report = succeed(require("systemd-analyze"), "verify", installed_unit)
    # A key that it does not know is only a warning. Other units' warnings are not ours.
    assert installed_unit.name not in report


def test_systemd_rates_the_units_exposure_low(installed_unit):
    at_most_2_of_10 = "--threshold=20"
    succeed(
        require("systemd-analyze"), "security", "--offline=yes", at_most_2_of_10, installed_unit
    )


def test_compose_accepts_its_file():
    compose = ["docker", "compose"]
    probe = {"capture_output": True, "timeout": HANG_SECONDS}
    if not shutil.which("docker") or subprocess.run([*compose, "version"], **probe).returncode:
        compose = [require("docker-compose")]
    succeed(*compose, "-f", DEPLOY / "compose.yaml", "config", "--quiet")


def test_hadolint_accepts_the_dockerfile():
    succeed(require("hadolint"), "--failure-threshold=error", DEPLOY / "Dockerfile")


@pytest.mark.parametrize("manifest", [SERVICE, STATEFUL_SET], ids=lambda each: each["kind"])
def test_the_manifests_fit_the_kubernetes_schema(manifest):
    kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)
