"""Runs the checks of preparing in the test's own process, with no cluster and no training."""

import secrets
from dataclasses import dataclass
from types import SimpleNamespace

from boostyard import DataSpec
from boostyard_app.common.messages import Inputs
from boostyard_workers.data.plan import Schema
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.planning.opening import open_tables
from boostyard_workers.data.rows import Rows
from boostyard_workers.data.schema.model_schemas import KnownColumns, schema_for_model
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.data.sources.store import Store
from boostyard_workers.data.splits import sampling
from boostyard_workers.engine.diagnostics import drift, leaks
from tests.support.planning import plan_data


@dataclass
class Training:
    """The schema and the sample of some training data."""

    schema: Schema
    sample: Rows

    def leaks(self):
        names = self.schema.feature_names()
        return [names[feature] for feature in leaks.find(self.sample, self.schema)]

    def profile(self, time_column=None):
        return drift.profile_of(self.sample, self.schema, time_column)


class Files:
    """A folder of data files. Each method takes a frame, the text of a file, or a list of URIs."""

    def __init__(self, folder):
        self._folder = folder
        self._root = folder / "lake"
        self._root.mkdir()

    def write(self, content, **options):
        if isinstance(content, list):
            return content
        path = self._root / secrets.token_hex(4)
        if isinstance(content, str):
            path.write_text(content)
        else:
            content.to_parquet(path, index=False, **options)
        return [path.as_uri()]

    def training(self, content, label="y", params=None, **options):
        data = DataSpec(train=self.write(content), label=label, **options)
        plan, sample = plan_data(data, params or {}, self._context())
        return Training(plan.columns, sampling.training_rows(sample, plan.sets["train"]))

    def drift(self, training, content, profile=None):
        """Return the PSI by feature, or None, and the warnings by code."""
        trained, context, warnings = training.schema, self._context(), {}
        features = None if trained.is_sparse else trained.features
        known = KnownColumns(features, trained.width, None, trained.csv, (), trained.is_sparse)
        data = DataSpec(train=self.write(content))
        tables = open_tables(data, context, known)[0]["train"]
        schema = schema_for_model(data, known, tables, [], context.warn)
        stored = training.profile() if profile is None else profile
        model = SimpleNamespace(attributes={drift.ATTRIBUTE: stored}, roles=trained.roles)
        drifts = drift.measure(model, schema, tables, warnings.__setitem__)
        return drifts and {each.feature: each.psi for each in drifts}, warnings

    def _context(self):
        own = self._folder / secrets.token_hex(4)
        store = Store((own / "objects").as_uri(), outage_seconds=0)
        inputs = Inputs(data_roots=[self._root.as_uri()], uploads={})
        sources = InputFiles(store, inputs, own / "sources")
        return PrepareContext(sources, "plan", own / "scratch", lambda code, message: None)
