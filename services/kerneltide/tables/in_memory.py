"""Reads sources into whole Arrow tables."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from kerneltide.analysis.sources import Loader
from kerneltide.tables.arrays import Arrow, words
from kerneltide.tables.schema import TABLES, schema_of
from kerneltide.tables.staging import Staging, day_of


def read_tables(loader: Loader) -> dict[str, Arrow]:
    pieces = {name: [schema_of(name).empty_table()] for name in TABLES}
    with tempfile.TemporaryDirectory(prefix="kerneltide-") as folder:
        staging = Staging(Path(folder))
        for capture in staging.read(loader):
            info = capture.info
            for name, rows in staging.rows(capture):
                workload = words([info.source.workload], np.zeros(len(rows), np.int64))
                columns = [workload, pa.repeat(day_of(info), len(rows)), *rows.columns]
                pieces[name].append(pa.table(columns, schema=schema_of(name)))
    # Arrow groups and joins by a text column only if its pieces share one dictionary.
    return {
        name: pa.concat_tables(own[1:] or own).unify_dictionaries() for name, own in pieces.items()
    }
