"""The chart's alerts read metrics that exist, and fire when they should."""

import json
import re
import subprocess

import pytest

from boostyard_app.cluster import pool_records
from boostyard_app.common.settings import Settings
from boostyard_app.execution import retry
from tests.support.bare_api import bare_api
from tests.support.charts import EVERYTHING, render
from tests.support.servers import find_program

OURS = 'namespace="ml",service="boostyard-api"'
# For each alert: series that fire it within 30 minutes, and series that must not. Each has a sample
# a minute, in promtool's notation START+STEPxCOUNT.
CASES = {
    "BoostyardDown": (
        {'up{pod="a"}': "0+0x30", 'up{pod="b"}': "0+0x30"},
        {'up{pod="a"}': "0+0x30", 'up{pod="b"}': "1+0x30"},
    ),
    "BoostyardJobWaiting": (
        {'boostyard_queue_oldest_seconds{pod="a"}': "3000+60x30"},
        {f'boostyard_queue_oldest_seconds{{pod="{pod}"}}': "1500+60x30" for pod in "ab"},
    ),
    "BoostyardPoolShort": (
        {
            'boostyard_pool_desired_workers{pool="gpu"}': "3+0x30",
            'boostyard_pool_workers{pool="gpu"}': "2+0x30",
            'boostyard_pool_workers{pool="cpu"}': "9+0x30",
        },
        {
            'boostyard_pool_desired_workers{pool="gpu"}': "0+0x15 3+0x15",
            'boostyard_pool_workers{pool="gpu"}': "0+0x30",
        },
    ),
    "BoostyardJobsRestarting": (
        {
            f'boostyard_restarts_total{{cause="{cause}"}}': "0+0x15 3+0x15"
            for cause in ("worker_lost", "out_of_memory")
        },
        {f'boostyard_restarts_total{{cause="{cause}"}}': "0+1x30" for cause in retry.EVICTIONS}
        | {
            f'boostyard_restarts_total{{cause="worker_lost",pod="{pod}"}}': "0+0x15 3+0x15"
            for pod in "ab"
        },
    ),
    "BoostyardWebhooksLate": (
        {'boostyard_webhook_oldest_seconds{pod="a"}': "3000+60x30"},
        {'boostyard_webhook_oldest_seconds{pod="a"}': "0+60x30"},
    ),
}


@pytest.fixture(scope="module")
def rules():
    return render(EVERYTHING)["PrometheusRule", "boostyard-api"]["spec"]


def test_every_metric_in_an_alert_is_exported(rules, tmp_path):
    pools = Settings(pools={"gpu": {"cpus": 1, "memory": 1 << 30, "max_workers": 1}}).pools
    with bare_api(tmp_path) as api:
        pool_records.refresh(api.db, pools, is_starting=True)
        exported = set(re.findall(r"^\w+", api.http.get("/metrics").text, re.MULTILINE))
    named = set(re.findall(r"boostyard_\w+", json.dumps(rules)))
    assert len(named) == 5
    assert named <= exported


@pytest.mark.slow
def test_each_alert_fires_only_when_it_should(rules, tmp_path):
    assert [rule["alert"] for rule in rules["groups"][0]["rules"]] == list(CASES)

    def case(alert, series, fires):
        firing = f'count(ALERTS{{alertname="{alert}",alertstate="firing",namespace="ml"}})'
        expected = [{"labels": "{}", "value": 1}] if fires else []
        return {
            "interval": "1m",
            "input_series": [
                {"series": name.replace("{", f"{{{OURS},"), "values": values}
                for name, values in series.items()
            ],
            "promql_expr_test": [{"expr": firing, "eval_time": "30m", "exp_samples": expected}],
        }

    tests = [
        case(alert, series, fires)
        for alert, both in CASES.items()
        for series, fires in zip(both, (True, False), strict=True)
    ]
    (tmp_path / "rules").write_text(json.dumps(rules))
    (tmp_path / "tests").write_text(json.dumps({"rule_files": ["rules"], "tests": tests}))
    command = [find_program("promtool", "apt-get install prometheus"), "test", "rules", "tests"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
