"""The alert rules and the dashboard, under Prometheus's own promtool. Usage: monitoring.py BUILD [TEST...]"""

import json
import re
import shutil
import sys
from pathlib import Path

from support.rigs.command import CommandTest, main

BUILD = Path(sys.argv[1])
ROOT = Path(__file__).parents[2]
SHIPPED = ROOT / "tools/monitoring"
PROMTOOL = shutil.which("promtool") or shutil.which("promtool", path=BUILD / "prometheus/usr/bin")


class Monitoring(CommandTest):
    def promtool(self, *words: str) -> str:
        if PROMTOOL is None:
            self.skipTest("there is no promtool; ./dev install gets it")
        return self.expect(self.launch([PROMTOOL, *words], {}), 0).out

    def test_each_alert_fires_for_its_fault_alone(self) -> None:
        cases = ROOT / "test/e2e/alerts.yml"
        self.assertIn("SUCCESS", self.promtool("test", "rules", str(cases)))
        alerts = re.findall(r"- alert: (\w+)", (SHIPPED / "alerts.yml").read_text())
        self.assertEqual(re.findall(r"- name: (\w+)", cases.read_text()), alerts)

    def test_the_dashboards_queries_are_valid(self) -> None:
        panels = json.loads((SHIPPED / "dashboard.json").read_text())["panels"]
        queries = [panel["targets"][0]["expr"].replace("$__rate_interval", "1m") for panel in panels]
        rules = [{"record": f"panel{index}", "expr": query} for index, query in enumerate(queries)]
        Path(self.directory, "rules.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
        self.assertIn(f"{len(panels)} rules found", self.promtool("check", "rules", "rules.yml"))

    def test_they_name_only_metrics_that_exist(self) -> None:
        used = {name for file in SHIPPED.iterdir() for name in re.findall(r"\bbraid_(\w+)", file.read_text())}
        written = re.findall(r'Metric k\w+\{"(\w+)"', (ROOT / "tools/cli/top/metrics.cc").read_text())
        self.assertLess(used, set(written))


if __name__ == "__main__":
    main(sys.argv[2:])
