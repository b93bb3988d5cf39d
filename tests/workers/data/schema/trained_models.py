"""Training a small model on prepared data, and encoding other files for it, in one process."""

import json
import secrets
from dataclasses import dataclass

import numpy as np
import xgboost

from boostyard import DataSpec, PredictDataSpec
from boostyard_app.common.messages import Inputs
from boostyard_workers.data.plan import load_plan
from boostyard_workers.data.planning import opening, pieces
from boostyard_workers.data.planning.context import PrepareContext
from boostyard_workers.data.rows import Rows
from boostyard_workers.data.schema.encoding import Encoder
from boostyard_workers.data.schema.model_schemas import schema_for_model
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.data.sources.store import Store
from boostyard_workers.engine.matrices import feature_types
from boostyard_workers.engine.models import input_models, model_files
from tests.support.planning import plan_data


@dataclass
class Scored:
    predictions: list
    rows: Rows
    warnings: dict
    unseen: int
    plan_format: int


class Model:
    """A regression model's file, and the lake whose files it scores."""

    def __init__(self, lake, content):
        self._lake = lake
        self._content = content
        self._model = input_models.read(content, "model")

    @classmethod
    def trained(cls, lake, prepared):
        schema, rows = prepared.plan.columns, prepared.rows()
        booster = xgboost.train(
            {"nthread": 1, "eta": 1, "lambda": 0, "min_child_weight": 0},
            _matrix(rows, schema, rows.roles["label"]),
            3,
        )
        return cls(lake, model_files.to_exported(booster, schema, None, {})["json"])

    @property
    def description(self):
        return json.loads(model_files.load(self._content).attr("boostyard"))

    def as_first_release_wrote_it(self):
        """Return the same trees with a description that has only the fields of release 0.1.0."""
        description = self.description | {"format": 1}
        del description["missing"]
        del description["csv"]["null_numbers"], description["csv"]["normalizes_text"]
        booster = model_files.load(self._content)
        booster.set_attr(boostyard=json.dumps(description))
        return Model(self._lake, bytes(booster.save_raw("json")))

    def score(self, content, **options):
        """Write `content` to a file, and score it as a predict job with these `data` fields."""
        spec = PredictDataSpec(input=self._lake.write(secrets.token_hex(4), content), **options)
        context, warnings = self._context()
        data, known, sources = spec.as_data_spec(), self._model.known, context.sources
        tables = opening.open_tables(data, context, known, spec.keep)[0]["train"]
        schema = schema_for_model(data, known, tables, spec.keep, context.warn)
        copied = pieces.copied_schema(tables, [])
        stored = sources.store.put("model", self._content)
        plan = pieces.PredictPlan(
            model=stored,
            columns=schema,
            copied_schema=stored,
            files=[table.file for table in tables],
            pieces=pieces.cut(tables, schema, copied, sources.store, "plan"),
        )
        plan = load_plan(pieces.PredictPlan, plan.dump())
        encoder = Encoder(plan.columns)
        (piece,) = plan.pieces
        rows = Rows.concat(list(pieces.read(piece, encoder, copied, sources)[0]))
        unseen = sum((piece.counts or encoder.take_counts())["unseen_category"].values())
        predictions = self._model.booster.predict(_matrix(rows, schema))
        return Scored(np.round(predictions).tolist(), rows, warnings, unseen, plan.format)

    def continued_on(self, content, **options):
        """Return the plan and the sample of a train job with this model as its `init_model`."""
        data = DataSpec(train=self._lake.write("more", content), label="y", **options)
        return plan_data(data, self._model.params, self._context()[0], self._model.known)

    def _context(self):
        warnings = {}
        own = self._lake.root.parent / secrets.token_hex(4)
        store = Store((own / "objects").as_uri(), outage_seconds=0)
        inputs = Inputs(data_roots=[self._lake.root.as_uri()], uploads={})
        sources = InputFiles(store, inputs, own / "sources")
        return PrepareContext(sources, "plan", own / "scratch", warnings.__setitem__), warnings


def _matrix(rows, schema, labels=None):
    return xgboost.DMatrix(
        rows.features,
        labels,
        feature_types=None if schema.is_sparse else feature_types(schema),
        enable_categorical=True,
        nthread=1,
    )


def train(lake, content, **options):
    return Model.trained(lake, lake.prepare(lake.write("train", content), **options))
