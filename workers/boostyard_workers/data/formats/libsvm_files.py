"""Reads LIBSVM text into sparse rows.

Each line has a label, an optional `:weight`, an optional `qid:`, and then `index:value` pairs.
"""

import re
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boostyard_workers.data.errors import DataError, Warn, for_message
from boostyard_workers.data.rows import Array

LABEL, WEIGHT, QID, FEATURES = "label", "weight", "qid", "features"
CHUNK_BYTES = 4 << 20

ENTRY = pa.struct({"index": pa.int32(), "value": pa.float64()})
SPARSE_ROW = pa.list_(ENTRY)

NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:nan|inf|infinity))"
_LINE = (
    rf"^(?P<label>{NUMBER})(?::(?P<weight>{NUMBER}))?(?:\s+qid:(?P<qid>\S+))?"
    rf"(?P<pairs>(?:\s+\d{{1,9}}:{NUMBER})*)$"
)
_ANY_LABEL = re.compile(r"[+-]?[\w.]+(:\S+)?|\d+(,\d+)+")
"""Matches what other programs take for a label: also a word, or several numbers."""
_ANY_PAIR = re.compile(r"-?[\w.]+:[^:;,]*(,\d+)?")


def looks_like_libsvm(head: list[str], may_have_header: bool) -> bool:
    """Return whether a file is meant as LIBSVM, so that a faulty line is reported as such.

    If `may_have_header` is true, a file whose first line is nothing like LIBSVM is taken for CSV.
    """
    lines = list(filter(None, map(_without_comment, head)))
    # A line of one word is no evidence, since a time such as 10:30 reads as a label with a weight.
    if not any(re.search(r"\s\S+:", line) for line in lines):
        return False
    if re.match(_LINE, lines[0]):
        return True
    if may_have_header:
        return all(map(_resembles_libsvm, lines))
    return sum(map(_resembles_libsvm, lines)) * 2 >= len(lines)


def _resembles_libsvm(line: str) -> bool:
    label, *words = line.split(maxsplit=20)[:20]
    pairs = sum(bool(_ANY_PAIR.fullmatch(word)) for word in words)
    return bool(_ANY_LABEL.fullmatch(label)) and pairs * 2 >= max(1, len(words))


def read(
    text: TextIO, head: list[str], query_sizes: dict[str, Array], name: str, warn: Warn
) -> tuple[Any, Iterator[Any]]:
    """Return the file's Arrow schema and an iterator of its record batches.

    `head` holds the first lines, and `text` is the rest of the file. `query_sizes` holds the
    numbers in its `.query` and `.group` files, by suffix. `name` is the file's name for messages.
    """
    first_line = next(filter(None, map(_without_comment, head)), "")
    has_inline_qid = "qid:" in first_line
    has_weights = bool(re.match(rf"{NUMBER}:", first_line))
    if has_inline_qid and ".query" in query_sizes:
        message = f"{name} has both qid: fields and a .query file. Remove one of them."
        raise DataError("malformed_libsvm", message)
    if has_inline_qid and query_sizes:
        warn("side_file_ignored", f"{name} has qid: fields, so its .group file was not read.")
    query_ends = _query_ends(query_sizes, name) if query_sizes and not has_inline_qid else None
    fields = {LABEL: pa.float64(), FEATURES: SPARSE_ROW}
    fields |= {QID: pa.string()} if has_inline_qid or query_sizes else {}
    schema = pa.schema(fields | ({WEIGHT: pa.float64()} if has_weights else {}))

    def batches() -> Iterator[Any]:
        rows, may_lack_labels = 0, has_weights and not has_inline_qid
        for parsed in _parse(text, head, name, has_weights, has_inline_qid):
            labels = pc.cast(parsed.field("label"), pa.float64())
            entries = _entries(parsed.field("pairs"))
            columns = [labels, entries]
            if has_inline_qid:
                columns.append(parsed.field("qid"))
            elif query_ends is not None:
                queries = np.searchsorted(query_ends, rows + np.arange(len(parsed)), side="right")
                columns.append(
                    pa.array([f"{query + 1} of {name}" for query in queries], pa.string())
                )
            if has_weights:
                columns.append(pc.cast(parsed.field("weight"), pa.float64()))
            may_lack_labels = may_lack_labels and _could_be_first_indices(labels, entries)
            rows += len(parsed)
            yield pa.record_batch(columns, schema)
        if query_ends is not None and query_ends[-1] != rows:
            raise DataError(
                "malformed_libsvm",
                f"{name} has {rows:,} rows, but its {next(iter(query_sizes))} file adds up to "
                f"{query_ends[-1]:,}.",
            )
        if may_lack_labels:
            warn(
                "label_may_be_feature",
                f"Each line of {name} starts with a pair that was read as LABEL:WEIGHT, but could "
                "be INDEX:VALUE. If the lines have no label, start each with one, such as 0.",
            )

    return schema, batches()


def _without_comment(line: str) -> str:
    return line.partition("#")[0].strip()


def _parse(
    text: TextIO, head: list[str], name: str, has_weights: bool, has_inline_qid: bool
) -> Iterator[Any]:
    """Yield chunks of lines as struct arrays of text: `label`, `weight`, `qid` and `pairs`.

    Blank lines and comments are dropped. Any other line that does not parse is an error.
    """
    lines_before = 0
    while chunk := head + text.readlines(CHUNK_BYTES):
        head = []
        lines = pa.array([_without_comment(line) for line in chunk])
        parsed = pc.extract_regex(lines, _LINE)
        qid_differs = pc.not_equal(pc.match_substring(lines, "qid:"), has_inline_qid)
        weight_differs = pc.equal(pc.equal(parsed.field("weight"), ""), has_weights)
        differs = pc.or_kleene(parsed.is_null(), pc.or_(qid_differs, weight_differs))
        is_bad = pc.and_(pc.not_equal(lines, ""), differs)
        if (bad_index := pc.index(is_bad, True).as_py()) >= 0:
            expected = f"LABEL{':WEIGHT' * has_weights}{' qid:QUERY' * has_inline_qid}"
            raise DataError(
                "malformed_libsvm",
                f"Line {lines_before + bad_index + 1:,} of {name} is not {expected} INDEX:VALUE …: "
                f"{for_message(lines[bad_index].as_py())}.",
            )
        lines_before += len(chunk)
        yield parsed.drop_null()


def _could_be_first_indices(labels: Any, entries: Any) -> bool:
    """Return whether every label is a whole number below its row's first index, as an index is."""
    numbers = labels.to_numpy()
    offsets = entries.offsets.to_numpy()
    has_entries = np.diff(offsets) > 0
    first_indices = entries.values.field("index").to_numpy()[offsets[:-1][has_entries]]
    is_index = (numbers >= 0) & (numbers == np.floor(numbers))
    return bool(is_index.all() and (numbers[has_entries] < first_indices).all())


def _entries(pairs: Any) -> Any:
    """Convert each row's text of `index:value` pairs to a `SPARSE_ROW` list."""
    counts = pc.count_substring(pairs, ":").to_numpy()
    words = pc.ascii_split_whitespace(pc.replace_substring(pairs, ":", " ")).flatten()
    numbers = pc.cast(words.filter(pc.not_equal(words, "")), pa.float64()).to_numpy()
    entries = [pa.array(numbers[0::2].astype(np.int32)), pa.array(numbers[1::2])]
    offsets = pa.array(np.concatenate([[0], np.cumsum(counts)]), pa.int32())
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(entries, fields=ENTRY))


def _query_ends(query_sizes: dict[str, Array], name: str) -> Array:
    """Return the index just past each query's last row."""
    (suffix, sizes), *others = query_sizes.items()
    if any(not np.array_equal(sizes, other) for _, other in others):
        message = f"The .query file and the .group file of {name} differ. Remove one of them."
        raise DataError("malformed_libsvm", message)
    if not (len(sizes) and ((sizes >= 0) & (sizes < 1e9) & (sizes == np.floor(sizes))).all()):
        message = f"The {suffix} file of {name} should hold each query's row count, one on a line."
        raise DataError("malformed_libsvm", message)
    return np.cumsum(sizes.astype(np.int64))
