"""The streaming benchmarks, on real Kafka with captures made from real traces. Needs Linux.

    python -m benchmarks.streaming [PART...] [--kafka HOSTS] [--traces ../shared/traces]

Without --kafka it starts a broker of its own. With it, the topics are left there.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.measuring import Verdicts, compile_sources
from benchmarks.streaming import linking, pipeline
from benchmarks.streaming.site import cluster

PARTS = {
    "join": linking.beside_kafka_streams,
    "sources": linking.many_sources,
    "scaling": linking.two_linkers,
    "delay": pipeline.delay,
    "pipeline": pipeline.throughput,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--kafka", metavar="HOSTS")
    parser.add_argument("--traces", type=Path, default=Path("../shared/traces"))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no part {min(unknown)!r}; there are {', '.join(PARTS)}")
    compile_sources()
    verdicts = Verdicts()
    with cluster(arguments.kafka) as where:
        for part in arguments.parts or PARTS:
            PARTS[part](where, arguments.traces, verdicts)
    return verdicts.status


if __name__ == "__main__":
    sys.exit(main())
