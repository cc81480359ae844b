"""How far the linking and the simulation behind a report can be trusted."""

from kerneltide.base.wording import counted
from kerneltide.measure.scope import Scope
from kerneltide.measure.simulation import replay_error, replay_of
from kerneltide.measure.timeline import event_count, link_counts

#: What follows the number of GPU events that have no launch, by reason.
_UNLINKED = {
    "before_capture": "launched before recording began",
    "no_launches": "recorded by a profiler that left out the calls",
    "no_correlation": "recorded without the id of a call",
    "launch_not_found": "launched by a call that is not in the trace",
}


def diagnostics(scope: Scope) -> list[str]:
    notes, (linked, unlinked) = [], link_counts(scope)
    if events := event_count(scope):
        notes.append(
            f"The launching call is known for {linked:,} of {counted(events, 'GPU event')}."
            + "".join(
                f" {count:,} {'was' if count == 1 else 'were'} {_UNLINKED.get(reason, reason)}."
                for reason, count in unlinked.items()
            )
        )
    if (run := replay_of(scope)).nodes:
        notes.append(
            f"The simulation differs from the measured time by {replay_error(scope):.2%}. Starts"
            f" that it could not work out, and copied: {run.anchored:,} of {run.nodes:,}."
            f" Dependencies inferred from timing: {run.inferred_edges:,}."
        )
    return notes + _about_stacks(scope)


def _about_stacks(scope: Scope) -> list[str]:
    infos = [capture.info for capture in scope.captures]
    if traced := sum(info.with_stacks for info in infos):
        where = f" in {traced:,} of {len(infos):,} captures" * (traced < len(infos))
        return [
            f"Python stacks were recorded{where}. That slows the host, so host times, idle time"
            " and steps are inflated."
        ]
    if any(info.format == "kineto" for info in infos):
        return [
            "For time by module and function, profile with with_stack=True, or look at one of"
            " the agent's captures with stacks."
        ]
    return []
