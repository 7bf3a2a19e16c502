"""A real Prometheus scrapes a real daemon, which reads a real broker."""

import json
import math
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.broker import free_ports, require_programs
from tests.deploy.helpers import (
    ALERTS,
    DEPLOY,
    HANG_SECONDS,
    MONITORING_PAGE,
    alert_rules,
    compose_services,
    load,
    panel_queries,
    succeed,
)
from tests.helpers import status_of

EVENTS = 3000
METRIC_NAME = r"\b(?:streamer|process)_\w+"


def get(address, path):
    with build_opener(ProxyHandler({})).open(f"http://{address}{path}", timeout=30) as answer:
        return answer.read().decode()


@contextmanager
def running(log, *command):
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@dataclass
class Watched:
    folder: Path
    daemon: str
    prometheus: str
    processes: list[subprocess.Popen]

    def query(self, expression):
        """The values of an expression, with Grafana's variables filled in."""
        expression = expression.replace("$instance", self.daemon).replace("$__rate_interval", "5m")
        answer = get(self.prometheus, "/api/v1/query?" + urlencode({"query": expression}))
        return [float(series["value"][1]) for series in json.loads(answer)["data"]["result"]]

    def wait_for(self, expression):
        deadline = time.monotonic() + HANG_SECONDS
        while time.monotonic() < deadline and all(each.poll() is None for each in self.processes):
            with suppress(URLError):
                if self.query(expression):
                    return
            time.sleep(0.2)
        logs = "\n".join(log.read_text() for log in self.folder.glob("*.log"))
        pytest.fail(f"never true: {expression}\n{logs}")

    def served(self):
        """The names of the labels, by the name of the metric."""
        families = text_string_to_metric_families(get(self.daemon, "/metrics"))
        return {each.name: set(each.labels) for family in families for each in family.samples}

    def served_by_streamer(self):
        return {name: each for name, each in self.served().items() if name.startswith("streamer_")}


def prometheus_configuration(folder, daemon):
    """The shipped one, pointed at `daemon` and sped up."""
    configuration = load(DEPLOY / "prometheus" / "prometheus.yml")
    configuration["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    configuration["rule_files"] = [str(ALERTS)]
    configuration["scrape_configs"][0]["static_configs"][0]["targets"] = [daemon]
    path = folder / "prometheus.yml"
    path.write_text(yaml.safe_dump(configuration))
    return path


def run_generator(folder, url):
    """Compose's own script, cut short and pointed at `url`."""
    service = compose_services()["generator"]
    script = re.sub(r"kafka://\S+", url, service["command"][0])
    script = re.sub(r"--(events|rate) \d+", rf"--\1 {EVENTS}", script)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    succeed(*service["entrypoint"], script, cwd=folder, env=os.environ | {"PATH": path})


@pytest.fixture(scope="module")
def watched(broker, tmp_path_factory):
    require_programs("prometheus")
    folder = tmp_path_factory.mktemp("watched")
    url = broker.url(broker.create_topic(partitions=4))
    daemon, prometheus = (f"127.0.0.1:{port}" for port in free_ports(2))
    commands = {
        "daemon": [
            *(sys.executable, "-m", "streamer", "run", url, f"--listen={daemon}"),
            *(f"--state={folder / 'state'}", f"--export={folder / 'export'}"),
        ],
        "prometheus": [
            "prometheus",
            f"--config.file={prometheus_configuration(folder, daemon)}",
            f"--storage.tsdb.path={folder / 'series'}",
            f"--web.listen-address={prometheus}",
        ],
    }
    with ExitStack() as stack:
        processes = [
            stack.enter_context(running(folder / f"{name}.log", *command))
            for name, command in commands.items()
        ]
        watched = Watched(folder, daemon, prometheus, processes)
        # Twice, as after a restart. Rates also need a scrape between two lots of events.
        for starts in 1, 2:
            run_generator(folder, url)
            watched.wait_for(f'streamer_records_total{{outcome="learned"}} >= {starts * EVENTS}')
            watched.wait_for("streamer_ranked_events_total")
        watched.wait_for("rate(streamer_ranked_events_total[5m]) > 0")
        yield watched


def test_a_restarted_generator_sends_its_events_again(watched):
    status = status_of(watched.folder / "state")
    assert (status["events"], status["rejected"]) == (2 * EVENTS, 0)


def test_promtool_accepts_the_metrics(promtool, watched):
    metrics = get(watched.daemon, "/metrics")
    assert "streamer_records_total" in metrics
    succeed(promtool, "check", "metrics", input=metrics)


def test_every_panels_query_returns_numbers(watched):
    # Process metrics come from /proc.
    queries = [
        each for each in panel_queries() if sys.platform == "linux" or "process_" not in each[1]
    ]
    answers = {each: watched.query(each[1]) for each in queries}
    empty = [each for each, values in answers.items() if not any(map(math.isfinite, values))]
    assert answers
    assert empty == []


def test_the_dashboard_shows_every_metric(watched):
    shown = {name for _, query in panel_queries() for name in re.findall(r"streamer_\w+", query)}
    assert shown == set(watched.served_by_streamer())


def test_alerts_read_only_series_that_are_scraped(watched):
    names = METRIC_NAME if sys.platform == "linux" else r"\bstreamer_\w+"
    expressions = " ".join(rule["expr"] for rule in alert_rules())
    selectors = re.findall(rf"(?:{names}|\bup\b)(?:{{.*?}})?", expressions)
    assert selectors
    assert [selector for selector in selectors if not watched.query(selector)] == []


def test_the_page_lists_exactly_the_metrics_and_their_labels(watched):
    rows = re.findall(r"^\| `(streamer_\w+)` \|(.*?)\|", MONITORING_PAGE.read_text(), re.MULTILINE)
    listed = {name: set(re.findall(r"\w+", labels)) for name, labels in rows}
    assert listed == watched.served_by_streamer()


def test_the_pods_probes_succeed(watched):
    _, stateful_set = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    (container,) = stateful_set["spec"]["template"]["spec"]["containers"]
    for probe in "startupProbe", "livenessProbe", "readinessProbe":
        assert get(watched.daemon, container[probe]["httpGet"]["path"]) == "ok\n"


def test_the_images_health_check_succeeds_only_with_a_daemon(watched):
    line = re.search(r"^ +CMD (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)[1]

    def exit_code(address):
        _, *arguments = json.loads(line.replace("127.0.0.1:9464", address))
        command = [sys.executable, *arguments]
        return subprocess.run(command, capture_output=True, timeout=HANG_SECONDS).returncode

    assert exit_code(watched.daemon) == 0
    assert exit_code(watched.prometheus) == 1  # it answers, but has no /healthz
