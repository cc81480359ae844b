"""`kerneltide analyze`."""

from kerneltide.cli.analysis_options import Request, with_analysis
from kerneltide.cli.connection import refuse_log_as_output
from kerneltide.cli.options import ProcessesOption
from kerneltide.cli.source_options import Sources, SourcesArgument, with_sources


@with_sources
@with_analysis
def analyze(
    texts: SourcesArgument = None,
    processes: ProcessesOption = 0,
    *,
    request: Request,
    sources: Sources,
) -> None:
    """Analyse traces now, and print what the GPUs did and why they were idle."""
    if request.html:
        refuse_log_as_output(request.html, sources.location)
    request.show(request.analyze(sources.inputs(texts), processes))
