"""The deployment files, and the programs that check them."""

import json
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
ALERTS = DEPLOY / "prometheus" / "alerts.yml"
MONITORING_PAGE = ROOT / "docs" / "monitoring.md"
HANG_SECONDS = 300


def load(path):
    return yaml.safe_load(path.read_text())


def compose_services():
    return load(DEPLOY / "compose.yaml")["services"]


def alert_rules():
    return [rule for group in load(ALERTS)["groups"] for rule in group["rules"]]


def panel_queries():
    """Each query of the dashboard, with the title of its panel."""
    dashboard = json.loads((DEPLOY / "grafana" / "dashboards" / "streamer.json").read_text())
    panels = [panel for panel in dashboard["panels"] if panel["type"] != "row"]
    return [(panel["title"], target["expr"]) for panel in panels for target in panel["targets"]]


def succeed(*command, **options):
    """Returns all that the program printed."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr
