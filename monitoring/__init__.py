"""The one source of the alerts, recording rules and dashboards. Run `python -m monitoring`."""
