"""Opens a profiler's SQLite file, and reads tables whose columns vary by version."""

import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from kerneltide.readers import limits
from kerneltide.readers.blocks import Block
from kerneltide.readers.content import GZIP_MAGIC, Chunks
from kerneltide.readers.limits import Refused

_BLOCK_ROWS = 16_384


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        # Only real tables: a view could compute for ever.
        listed = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        self.tables = {name for (name,) in connection.execute(listed)}

    def columns(self, table: str) -> set[str]:
        listed = self._connection.execute("SELECT name FROM pragma_table_info(?)", (table,))
        return {name for (name,) in listed}

    def blocks(self, table: str, columns: Sequence[str], where: str = "1") -> Iterator[Block]:
        """A table that is missing has no rows, and a column that is missing holds None."""
        if table not in self.tables:
            return
        present = self.columns(table)
        chosen = ", ".join(f'"{c}"' if c in present else f'NULL AS "{c}"' for c in columns)
        cursor = self._connection.execute(f"SELECT {chosen} FROM {table} WHERE {where}")
        while rows := cursor.fetchmany(_BLOCK_ROWS):
            yield dict(zip(columns, zip(*rows, strict=True), strict=True))

    def rows(self, table: str, columns: Sequence[str], where: str = "1") -> Iterator[Any]:
        for block in self.blocks(table, columns, where):
            yield from zip(*block.values(), strict=True)

    def string(self, string_id: object) -> str:
        """Strings are fetched one by one, since the table also holds the job's output."""
        if "StringIds" in self.tables:
            query = "SELECT value FROM StringIds WHERE id = ?"
            for (value,) in self._connection.execute(query, (string_id,)):
                return str(value)
        return f"string {string_id}"


@contextmanager
def open_database(path: Path, chunks: Chunks) -> Iterator[Database]:
    """SQLite needs to seek, so a gzipped or piped export goes through a temporary file."""
    with ExitStack() as stack:
        if not _is_plain_file(path):
            copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="kerneltide-"))
            copy.writelines(chunks)
            copy.flush()
            path = Path(copy.name)
        try:
            uri = f"{path.absolute().as_uri()}?immutable=1"
            connection = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limits.MAX_EVENT_BYTES)
            connection.text_factory = lambda text: text.decode(errors="backslashreplace")
            yield Database(connection)
        except sqlite3.DataError:
            raise limits.event_too_large() from None
        except (sqlite3.Error, UnicodeDecodeError):
            raise Refused("the SQLite file is truncated or damaged; export it again") from None


def _is_plain_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(GZIP_MAGIC)) != GZIP_MAGIC
