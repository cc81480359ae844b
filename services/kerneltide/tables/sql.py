"""Runs a query in DuckDB, over Parquet exports."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from kerneltide.base.errors import InputError, KerneltideError
from kerneltide.events.capture import CaptureInfo, Source
from kerneltide.log.recording.selection import Selection
from kerneltide.tables import dataset
from kerneltide.tables.schema import TABLES, schema_of

_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_ABOUT_EXTENSIONS = (duckdb.StatementType.LOAD, duckdb.StatementType.EXTENSION)
_BLOCK_ROWS = 4096


class Answer(NamedTuple):
    names: list[str]
    rows: Iterator[tuple[Any, ...]]


@contextmanager
def connected(scratch: Path) -> Iterator["Database"]:
    """What does not fit in memory goes to `scratch`."""
    try:
        with duckdb.connect(config={**_SETTINGS, "temp_directory": str(scratch)}) as connection:
            connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            connection.execute("SET lock_configuration = true")
            yield Database(connection)
    except duckdb.OutOfMemoryException as error:
        raise KerneltideError(f"the query ran out of memory: {error}") from None
    except duckdb.Error as error:
        lacks_table = isinstance(error, duckdb.CatalogException) and "Table with" in str(error)
        hint = f"\nThe tables are {', '.join(TABLES)}." * lacks_table
        raise InputError(f"{error}{hint}") from None


class Database:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def check(self, query: str) -> None:
        """For use before the sources are read, which may take minutes."""
        if not (statements := self._connection.extract_statements(query)):
            raise InputError("the query is empty")
        if any(statement.type in _ABOUT_EXTENSIONS for statement in statements):
            raise InputError("extensions are not loaded; run DuckDB itself on a Parquet export")

    def attach(self, exports: Sequence[tuple[Path, Selection]]) -> None:
        """Make the tables. A capture that is in several exports counts once."""
        selects: dict[str, list[str]] = {table: [] for table in TABLES}
        seen: set[str] = set()
        for number, (folder, selection) in enumerate(exports):
            where = ""
            if len(exports) > 1 or selection != Selection():
                chosen = self._selected(folder, selection) - seen
                seen |= chosen
                ids = pa.table({"id": pa.array(chosen, pa.string())})
                self._connection.register(f"_chosen_{number}", ids)
                where = f" WHERE capture_id IN (FROM _chosen_{number})"
            for table, own in selects.items():
                own.append(self._select(folder, table) + where)
        for table, own in selects.items():
            self._connection.execute(f"CREATE VIEW {table} AS {' UNION ALL '.join(own)}")

    def _select(self, folder: Path, table: str) -> str:
        if not (paths := dataset.parts(folder, table)):
            self._connection.register(f"_no_{table}", schema_of(table).empty_table())
            return f"SELECT * FROM _no_{table}"
        quoted = (glob.escape(str(path.absolute())).replace("'", "''") for path in paths)
        files = ", ".join(f"'{path}'" for path in quoted)
        columns = ", ".join(f'"{name}"' for name in schema_of(table).names)
        types = "{'workload': VARCHAR, 'day': DATE}"
        return f"SELECT {columns} FROM read_parquet([{files}], hive_types = {types})"

    def _selected(self, folder: Path, selection: Selection) -> set[str]:
        wanted = "capture_id, workload, coalesce(host, ''), coalesce(rank, -1), labels"
        query = f"SELECT {wanted}, start_ns, end_ns FROM ({self._select(folder, 'captures')})"
        return {
            capture_id
            for capture_id, *source, labels, start_ns, end_ns in self.run(query).rows
            if selection.admits(
                CaptureInfo(source=Source(*source), labels=labels, start_ns=start_ns, end_ns=end_ns)
            )
        }

    def run(self, query: str) -> Answer:
        """Of several statements, the last one's rows are the answer."""
        result = self._connection.execute(query)
        blocks = iter(lambda: result.fetchmany(_BLOCK_ROWS), [])
        return Answer(
            [column[0] for column in result.description or ()], chain.from_iterable(blocks)
        )
