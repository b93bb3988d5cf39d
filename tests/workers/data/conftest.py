"""The `lake` fixture, which prepares data files and reads them back as ranks do.

Everything runs in the test's own process, with no cluster, so that tests can see the values.
"""

import secrets
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from boostyard import DataSpec
from boostyard_app.common.messages import Inputs
from boostyard_workers.data.errors import DataError
from boostyard_workers.data.plan import DataPlan
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.planning.shards import Shard
from boostyard_workers.data.rows import Rows
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.data.sources.store import Store
from tests.support.planning import plan_data


@dataclass
class Prepared:
    """The result of preparing data: the plan, and the warning messages by code."""

    plan: DataPlan
    sources: InputFiles
    warnings: dict

    def shards(self, name="train", ranks=3):
        return [Shard(self.plan, name, rank, ranks, self.sources) for rank in range(ranks)]

    def rows(self, name="train"):
        """Return all rows of the set `name`, read through the shards of three ranks."""
        return Rows.concat([rows for shard in self.shards(name) for rows in shard])

    def columns(self, name="train"):
        """Return the values of every feature and role (label, weight, ...) by column name.

        Category codes are turned back into categories, and missing values into None.
        """
        schema, rows = self.plan.columns, self.rows(name)
        found = list(
            zip(
                schema.feature_names(),
                schema.column_of_each_feature(),
                rows.features.T,
                strict=True,
            )
        )
        for role, values in rows.roles.items():
            found += [
                (each.name, each, values[:, at]) for at, each in enumerate(schema.roles[role])
            ]
        return {name: [_decoded(column, each) for each in values] for name, column, values in found}


def _decoded(column, value):
    if np.isnan(value):
        return None
    return column.categories[int(value)] if column.categories else float(str(value))


class Lake:
    """A temporary data root in which a test writes files and prepares them for training."""

    def __init__(self, folder):
        self.root = folder / "lake"
        self.root.mkdir()
        self.threads = 1
        self._folder = folder

    def write(self, name, content):
        """Write a file and return its URI.

        Text and bytes are written as they are. A frame, a table or a dict of columns is written as
        Parquet.
        """
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pd.DataFrame):
            content.to_parquet(path)
        elif isinstance(content, dict | pa.Table):
            pq.write_table(pa.table(content), path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path.as_uri()

    def uri(self, name):
        return f"{self.root.as_uri()}/{name}"

    def prepare(self, train, params=None, **options):
        """Prepare the URI or URIs in `train`. `options` are `DataSpec` fields; the label is "y"."""
        warnings = {}

        def warn(code, message):
            warnings[code] = f"{warnings.get(code, '')} {message}".strip()

        own = self._folder / secrets.token_hex(4)
        store = Store((own / "objects").as_uri(), outage_seconds=0)
        sources = InputFiles(
            store, Inputs(data_roots=[self.root.as_uri()], uploads={}), own / "sources"
        )
        data = DataSpec(**{"train": train, "label": "y", **options})
        context = PrepareContext(sources, "plan", own / "scratch", warn, self.threads)
        plan, _ = plan_data(data, params or {}, context)
        return Prepared(DataPlan.model_validate_json(plan.model_dump_json()), sources, warnings)

    def read(self, content, **options):
        """Write `content` to one file, prepare it, and return its values by column name."""
        return self.prepare(self.write("file", content), **options).columns()

    def error_from(self, train, **options):
        """Assert that preparing `train` fails, and return the error as "code: message".

        The data root is removed from URIs in the message, which leaves the files' names.
        """
        with pytest.raises(DataError) as refused:
            self.prepare(train, **options)
        return f"{refused.value.code}: {refused.value.message}".replace(
            f"{self.root.as_uri()}/", ""
        )


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)
