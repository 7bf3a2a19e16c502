import re
from pathlib import Path

from tests.deploy.helpers import ALERTS, DEPLOY, MONITORING_PAGE, alert_rules, load, succeed

CASES = Path(__file__).with_name("alert_cases.yml")


def test_prometheus_accepts_its_configuration_and_loads_the_rules(promtool):
    succeed(promtool, "check", "rules", "--lint-fatal", ALERTS)
    report = succeed(promtool, "check", "config", DEPLOY / "prometheus" / "prometheus.yml")
    assert f"{len(alert_rules())} rules found" in report


def test_alerts_fire_on_their_faults_and_never_on_a_healthy_daemon(promtool):
    succeed(promtool, "test", "rules", CASES)


def test_every_alert_has_a_case_that_fires_it():
    checks = [check for case in load(CASES)["tests"] for check in case.get("alert_rule_test", [])]
    fired = {check["alertname"] for check in checks if check["exp_alerts"]}
    assert fired == {rule["alert"] for rule in alert_rules()}


def test_every_alert_links_to_its_own_runbook_entry():
    entries = re.findall(r"^### (\w+)\n\n[^#\n]", MONITORING_PAGE.read_text(), re.MULTILINE)
    links = {rule["alert"]: rule["annotations"]["runbook"] for rule in alert_rules()}
    assert links == {entry: f"docs/monitoring.md#{entry.lower()}" for entry in entries}
