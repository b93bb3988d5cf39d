"""Finding again the rows that a train job held out."""

import numpy as np
import pandas as pd
import pytest

from boostyard import DataSpec
from boostyard_workers.data.formats.tables import Table
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.planning.planner import held_out_tables
from boostyard_workers.data.schema.model_schemas import KnownColumns

ROWS = 300
LABELS = {
    "text": np.array(["c", "a", "b"], object),
    "floats": np.array([0.0, 1.0, 1.0]),
    "amounts": np.array([0.5, 2.25, 7.0]),
}
SPLITS = [
    {"validation_fraction": 0.3, "seed": 5},
    {"fold": {"number": 2, "of": 4}},
    {"fold": {"number": 3, "of": 4, "by": "shop"}},
    {"validation_fraction": 0.3, "validation_by": "shop"},
    {"time": "day", "validation_from": 30, "gap": 3, "validation_by": "shop"},
    {"time": "day", "fold": {"number": 2, "of": 3}},
    {"sample_rows": 120, "validation_fraction": 0.3},
    {"sample_rows": 200, "fold": {"number": 3, "of": 4, "by": "shop"}},
    {"sample_rows": 150, "time": "day", "validation_from": 25, "gap": 3},
]


def reopened(lake, prepared, data):
    schema = prepared.plan.columns
    known = KnownColumns(schema.features, schema.width, schema.classes, schema.csv)
    context = PrepareContext(prepared.sources, "again", lake.root.parent / "again", print)
    return held_out_tables(DataSpec(label="y", **data), context, known)


def row_numbers(tables):
    batches = (batch for table in tables for batch in table.raw(["row"]))
    return [float(row) for batch in batches for row in batch.arrays["row"].to_pylist()]


@pytest.mark.parametrize("split", SPLITS, ids=str)
@pytest.mark.parametrize("label", LABELS)
def test_the_same_rows_are_found_again(lake, label, split):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"row": range(ROWS), "y": random.choice(LABELS[label], ROWS)})
    frame["shop"], frame["day"] = random.integers(0, 120, ROWS), random.integers(0, 50, ROWS)
    frame.loc[::17, "y"] = None
    train = [lake.write("a", frame[:170]), lake.write("b", frame[170:].to_csv(index=False))]
    options = {"drop_missing_labels": True, **split}
    prepared = lake.prepare(train, **options)

    tables, provenance = reopened(lake, prepared, {"train": train, **options})

    expected = prepared.columns("valid")["row"]
    assert row_numbers(tables) == expected
    as_a_rank_opens_it = Table(prepared.sources, tables[0].file)
    assert row_numbers([as_a_rank_opens_it]) == [row for row in expected if row < 170]
    assert provenance.fingerprints == prepared.plan.provenance.fingerprints


def test_whole_queries_are_found_again(lake):
    rows = np.arange(ROWS)
    data = {"train": lake.write("a", {"row": rows, "q": rows % 31, "y": rows % 3})}
    data |= {"qid": "q", "validation_fraction": 0.25}
    prepared = lake.prepare(**data)
    tables, _ = reopened(lake, prepared, data)
    assert row_numbers(tables) == sorted(prepared.columns("valid")["row"])


def test_rewriting_a_file_changes_its_fingerprint(lake):
    def fingerprint(rows):
        uri = lake.write("a", {"x": range(rows), "y": np.arange(rows) / 2})
        return lake.prepare(uri).plan.provenance.fingerprints["train"]

    assert fingerprint(10) != fingerprint(11)
