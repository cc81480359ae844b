"""A real Prometheus and a real Alertmanager on loopback."""

import json
import urllib.error
import urllib.parse
from pathlib import Path

from tests.support.processes import Process
from tests.support.tools import tool
from tests.support.waiting import free_port, http_get


class _Server:
    def __init__(self, directory, port):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self.process = None

    def _launch(self, program, config, *flags):
        config_path = self.directory / "config.yml"
        config_path.write_text(json.dumps(config, indent=2))  # JSON is YAML.
        common = (f"--config.file={config_path}", f"--web.listen-address={self.address}")
        self.process = Process([program, *common, *flags], self.directory / "server.log")
        try:
            self.process.wait_until(lambda: http_get(f"{self.url}/-/ready"), 120, program)
        except BaseException:
            self.process.kill()
            raise
        return self

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        if self.process:
            self.process.stop()


def _page_flags(program):
    """Debian's build looks for its page under /usr, wherever the package was unpacked."""
    assets = Path(program).resolve().parents[1] / "share" / "prometheus" / "web"
    return [f"--web.local-assets={assets}"] if (assets / "templates").is_dir() else []


class Prometheus(_Server):
    """Scrapes `targets` (ports or host:port) as the job "kerneltide".

    `tsdb` opens existing blocks, such as those of `promtool tsdb create-blocks-from`.
    `config` replaces top-level keys of the configuration.
    """

    def __init__(
        self,
        directory,
        targets=(),
        *,
        rule_files=(),
        alertmanager=None,
        tsdb=None,
        interval="1s",
        config=None,
        flags=(),
        port=None,
    ):
        super().__init__(directory, port)
        self.tsdb = Path(tsdb or self.directory / "tsdb")
        addresses = [f"127.0.0.1:{each}" if isinstance(each, int) else each for each in targets]
        self.config = {
            "global": {"scrape_interval": interval, "evaluation_interval": interval},
            "rule_files": [str(Path(path).resolve()) for path in rule_files],
            "scrape_configs": [
                {"job_name": "kerneltide", "static_configs": [{"targets": addresses}]}
            ],
        }
        if alertmanager:
            receivers = [{"static_configs": [{"targets": [alertmanager.address]}]}]
            self.config["alerting"] = {"alertmanagers": receivers}
        self.config |= config or {}
        self._flags = flags

    def start(self):
        # The long retention keeps backfilled blocks, whatever their date.
        storage = (f"--storage.tsdb.path={self.tsdb}", "--storage.tsdb.retention.time=100y")
        program = tool("prometheus")
        return self._launch(program, self.config, *storage, *_page_flags(program), *self._flags)

    def api(self, path, **parameters):
        """The `data` of GET /api/v1/`path`. A refused query fails with Prometheus's reason."""
        given = {name: value for name, value in parameters.items() if value is not None}
        try:
            body = http_get(f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(given, True)}")
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{path} {given}: {error.read().decode()}") from None
        return json.loads(body)["data"]

    def query(self, promql, time=None):
        """The result as Prometheus gives it: [{"metric": labels, "value": [time, text]}]."""
        return self.api("query", query=promql, time=time)["result"]

    def value(self, promql, time=None):
        """The number of a query with one series, or None while it has none."""
        series = self.query(promql, time)
        assert len(series) <= 1, f"{promql} gave {len(series)} series"
        return float(series[0]["value"][1]) if series else None


class Alertmanager(_Server):
    """Sends every alert to the URL `webhook`, if there is one, or follows `config`."""

    def __init__(self, directory, *, webhook=None, config=None, port=None):
        super().__init__(directory, port)
        hooks = [{"url": webhook}] if webhook else []
        self.config = config or {
            "route": {"receiver": "test", "group_wait": "0s", "group_interval": "1s"},
            "receivers": [{"name": "test", "webhook_configs": hooks}],
        }

    def start(self):
        # With no cluster address it opens no gossip port, which would be on every interface.
        flags = (f"--storage.path={self.directory / 'data'}", "--cluster.listen-address=")
        return self._launch(tool("alertmanager"), self.config, *flags)

    def alerts(self):
        return json.loads(http_get(f"{self.url}/api/v2/alerts"))
