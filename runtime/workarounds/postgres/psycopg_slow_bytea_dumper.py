"""For a `bytea` column of a binary COPY, psycopg picks a dumper that is written in Python, though it has one in C.

`Copy.set_types` takes the dumper that was registered last for the type, and every row has two such columns. This
module can be removed when psycopg picks the compiled dumper by itself.
"""

from typing import Any

import psycopg
from psycopg.types.string import BytesBinaryDumper


def use_compiled_bytea_dumper(cursor: psycopg.Cursor[Any]) -> None:
    """Register the plain dumper of bytes last on this cursor. psycopg substitutes its compiled version."""
    cursor.adapters.register_dumper(bytes, BytesBinaryDumper)
