"""Writes a file's staged copy, and parses its columns of plain numbers in the same pass."""

from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from boostyard_workers.data.cells import plain_numbers
from boostyard_workers.data.cells.plain_numbers import PlainNumbers
from boostyard_workers.data.formats.parsed_columns import ParsedColumns
from boostyard_workers.data.threads import read_ahead


def write(
    path: Path, schema: Any, batches: Iterable[Any], untyped: Collection[str], threads: int
) -> ParsedColumns:
    """Write each batch as a row group at `path`, and return the numbers among the `untyped`.

    A second thread reads the next batch meanwhile, and any further threads parse the columns.
    """
    texts = [field.name for field in schema if field.name in untyped and field.type == "string"]
    parsed = ParsedColumns(path.with_suffix(".numbers"), texts)
    with ExitStack() as stack:
        map_columns: Any = map
        if threads > 2:
            map_columns = stack.enter_context(ThreadPoolExecutor(threads - 1, "parse")).map
        writer = None
        for batch in read_ahead(batches, threads):
            names = parsed.names
            results = map_columns(plain_numbers.parse, map(batch.column, names))
            numbers = dict(zip(names, results, strict=True))
            parsed.append(numbers)
            writer = writer or stack.enter_context(_writer(path, schema, untyped, numbers))
            # The parsed values are found by row group, so their batch must not be split.
            writer.write_batch(batch, max(1, len(batch)) if numbers else None)
        if writer is None:
            _writer(path, schema, untyped, {}).close()
    return parsed


def _writer(
    path: Path, schema: Any, untyped: Collection[str], first: Mapping[str, PlainNumbers | None]
) -> Any:
    """Return a writer that suits a file whose first batch has the numbers in `first`."""
    # Compressing the digits of fractions takes longer than parsing them, and saves only a third.
    fractions = {name for name, numbers in first.items() if numbers and not numbers.are_integers}
    codecs = {name: "none" if name in fractions else "snappy" for name in schema.names}
    return pq.ParquetWriter(
        path,
        schema,
        use_dictionary=False,
        compression=codecs if fractions else "snappy",
        # Statistics serve only to filter typed columns.
        write_statistics=len(untyped) < len(schema),
    )
