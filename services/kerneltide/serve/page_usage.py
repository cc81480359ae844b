"""The page's view of where the GPU hours go."""

from kerneltide.base.errors import InputError
from kerneltide.base.times import parse_time_ns
from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.usage.hours import Range, fleet_usage
from kerneltide.reports.page.fleet_views import View
from kerneltide.reports.page.report_view import section_view
from kerneltide.reports.usage import FROM_LEDGERS, usage_document, usage_json
from kerneltide.serve.page_fleets import Fleets
from kerneltide.serve.page_log import Refusal
from kerneltide.serve.page_query import Query


def usage_view(fleets: Fleets, config: FleetConfig, query: Query) -> View:
    """What `usage --format json` prints, and the sections of its text."""
    choices, by = ["workload", "model", *config.metrics.labels], query.get("by") or "workload"
    if by not in choices:
        raise Refusal(400, f"The parameter 'by' must be one of {', '.join(choices)}.")
    try:
        since_ns = parse_time_ns(query.get("since") or "7d", "The parameter 'since'")
        until = query.get("until")
        until_ns = parse_time_ns(until, "The parameter 'until'") if until else None
    except InputError as error:
        raise Refusal(400, f"{error}.") from None
    usage = fleet_usage(fleets.one_by_one(), Range.of(since_ns, until_ns), by, config.prices)
    document = usage_document(usage)
    return usage_json(usage, [FROM_LEDGERS]) | {
        "choices": choices,
        "title": document.title,
        "findings": document.findings,
        "sections": [section_view(section) for section in document.sections if section.rows],
    }
