"""One rank of an evaluate job, which stores a part for each of its pieces of the rows.

After its own pieces, rank 0 streams all the parts in row order into the statistics. The report
therefore depends neither on the number of ranks nor on any restart.
"""

import bisect
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from boostyard import views
from boostyard.reports import Report
from boostyard.specs import EvaluateSpec
from boostyard_app.common import messages, value_counts
from boostyard_workers.data.cells import missing_numbers
from boostyard_workers.data.plan import ColumnType, Schema, load_plan
from boostyard_workers.data.planning import pieces
from boostyard_workers.data.rows import Array
from boostyard_workers.data.schema.column_types import NUMERIC, column_type_of
from boostyard_workers.data.schema.encoding import Encoder
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.data.sources.store import Store
from boostyard_workers.engine.evaluation import statistics
from boostyard_workers.engine.evaluation.inputs import Chunk, ScoredModel, Task
from boostyard_workers.engine.models import input_models, predicting
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.ipc.worker_channel import WorkerChannel
from boostyard_workers.kinds import common, scoring_ranks
from boostyard_workers.kinds.evaluate import importance, parts
from boostyard_workers.kinds.evaluate.plan import EvaluatePlan, SecondModel

PROGRESS_SECONDS = 1
DEFAULT_THRESHOLD = 0.5


def run(config: ChildConfig, channel: WorkerChannel, store: Store) -> None:
    channel.send(messages.Joined())
    pa.set_cpu_count(config.threads)
    assert config.assignment.spec.kind == "evaluate"
    _Evaluating(config, config.assignment.spec, channel, store).run()


def _predictor(
    model: input_models.InputModel, schema: Schema, config: ChildConfig
) -> predicting.Predictor:
    return predicting.Predictor(model, schema, "margin", config.threads, config.gpu is not None)


def _starts(cut: list[pieces.Piece]) -> list[int]:
    """Return the number of each piece's first row, followed by the number of rows."""
    return list(itertools.accumulate((piece.rows for piece in cut), initial=0))


class _SecondScorer:
    """Scores any range of the rows with the model of `compare_to`."""

    def __init__(
        self, plan: SecondModel, name: str, config: ChildConfig, sources: InputFiles
    ) -> None:
        self._plan, self._sources, self._starts = plan, sources, _starts(plan.pieces)
        model = input_models.read(sources.store.get(plan.model), name).for_predicting()
        self._predictor = _predictor(model, plan.columns, config)
        self._encoder = Encoder(plan.columns)
        threshold = model.threshold
        self.model = ScoredModel(
            model.params, 1 - threshold if threshold and plan.is_reversed else threshold
        )

    def score(self, start: int, stop: int) -> tuple[Array, pieces.Counts]:
        """Return the rows' margins, in the first model's order of outputs, and their counts."""
        margins, counts = [], defaultdict[str, Counter[str]](Counter)
        for number in range(
            bisect.bisect(self._starts, start) - 1, bisect.bisect_left(self._starts, stop)
        ):
            piece, first = self._plan.pieces[number], self._starts[number]
            within = max(0, start - first), min(piece.rows, stop - first)
            batches = pieces.read_rows(piece, self._encoder, self._sources, *within)
            margins += [self._predictor.margins(rows) for rows in batches]
            # A block was counted whole when it was encoded, so its counts go with its first row.
            found = piece.counts if piece.block and start <= first else self._encoder.take_counts()
            for code, by_column in found.items():
                counts[code].update(by_column)
        ordered = np.concatenate(margins)[:, self._plan.output_order]
        return -ordered if self._plan.is_reversed else ordered, {
            code: dict(each) for code, each in counts.items()
        }


class _Evaluating:
    """The state of one rank during one attempt of an evaluate job."""

    def __init__(
        self, config: ChildConfig, spec: EvaluateSpec, channel: WorkerChannel, store: Store
    ) -> None:
        self._started = self._progressed_at = time.monotonic()
        self._config, self._spec, self._channel, self._store = config, spec, channel, store
        self._assignment = assignment = config.assignment
        self._sources = common.sources_for(config, store)
        assert assignment.plan is not None
        self._plan = plan = load_plan(EvaluatePlan, store.get(assignment.plan))
        self._starts = _starts(plan.pieces)
        self._copied_schema = pa.ipc.read_schema(pa.py_buffer(store.get(plan.copied_schema)))
        self._model = input_models.read(store.get(plan.model), spec.model).for_predicting()
        self._encoder = Encoder(plan.columns)
        self._predictor = _predictor(self._model, plan.columns, config)
        self._second = plan.second and _SecondScorer(
            plan.second, str(spec.compare_to), config, self._sources
        )
        self._roles = {
            role: [column.name for column in each] for role, each in plan.columns.roles.items()
        }
        self._labels = [
            name for role in self._roles if role.startswith("label") for name in self._roles[role]
        ]

    def run(self) -> None:
        booster = self._predictor.booster
        scoring_ranks.score_share(
            self._config, self._channel, self._sources, self._plan, booster, self._score_piece
        )
        if self._assignment.rank == 0:
            self._finish()

    def _score_piece(self, number: int) -> messages.OutputPart:
        piece, first = self._plan.pieces[number], self._starts[number]
        batches, copied = pieces.read(piece, self._encoder, self._copied_schema, self._sources)
        sample, scored, position = self._new_sample(), [], first
        for rows in scoring_ranks.read_ahead(batches, self._config):
            scored.append(inputs := self._predictor.metric_inputs(rows))
            weights = inputs["weight"][:, 0].astype(float) if "weight" in inputs else 1.0
            sample.add(rows, position, np.where(predicting.is_labelled(inputs), weights, 0))
            position += len(rows)
        values = {name: np.concatenate([batch[name] for batch in scored]) for name in scored[0]}
        is_labelled = predicting.is_labelled(values)
        dropped = {self._labels[0]: int((~is_labelled).sum())}
        counts = [(piece.counts or self._encoder.take_counts()) | {"labels_dropped": dropped}]
        if self._second:
            values["other_margin"], other_counts = self._second.score(first, position)
            counts.append(other_counts)

        key = self._part_key(number)
        self._store.put(parts.summary_key(key), parts.dump_summary(sample.rows, counts))
        content = self._store.put(key, parts.dump(values, self._with_nulls(copied), is_labelled))
        return messages.OutputPart(number=number, rows=piece.rows, content=content, counts={})

    def _with_nulls(self, copied: Any) -> Any:
        """Return the copied columns with null in each slice for the numbers that mean missing."""
        missing, roles = self._plan.columns.missing, set(itertools.chain(*self._roles.values()))
        for index, field in enumerate(copied.schema):
            kind = column_type_of(field.type)
            if missing and field.name not in roles and kind in (*NUMERIC, ColumnType.TEXT):
                column = missing_numbers.without(copied[index].combine_chunks(), missing)
                copied = copied.set_column(index, field, column)
        return copied

    def _finish(self) -> None:
        """Compute and store the report, and report the job's result."""
        spec, plan, scored_at = self._spec, self._plan, time.monotonic()
        keys = [self._part_key(number) for number in range(len(plan.pieces))]
        for part in self._assignment.parts_done:
            keys[part.number] = part.content.key
        sample, warnings = self._merge_summaries(keys)
        task = Task(
            kind=plan.task,
            classes=self._model.classes,
            model=ScoredModel(self._model.params, spec.threshold or self._model.threshold),
            other=self._second.model if self._second else None,
            slices=spec.slices,
        )
        scratch = self._config.scratch / "statistics"
        found = statistics.compute(
            task, self._chunks(keys), scratch, spec.seed, self._show_progress
        )
        shap, note = sample.importance(self._model, self._config.threads, self._show_progress)
        for warning in warnings:
            self._channel.send(messages.Warned(warning=warning))

        training = self._assignment.inputs.trainings.get("model")
        is_binary = plan.task == "binary"
        report = Report(
            **dict(found) | {"notes": [*found.notes, note]},
            job_id=self._assignment.job_id,
            model=spec.model,
            model_sha256=plan.model.sha256,
            compare_to=spec.compare_to,
            compare_to_sha256=plan.second.model.sha256 if plan.second else None,
            task=plan.task,
            objective=self._model.params["objective"],
            label=self._labels,
            weight=self._roles.get("weight", [None])[0],
            data=[source.uri for source in plan.provenance.sources["input"]],
            held_out=training.held_out if training else None,
            threshold=(task.model.threshold or DEFAULT_THRESHOLD) if is_binary else None,
            importance=shap,
            drift=plan.drift,
            warnings=[*plan.warnings, *warnings],
        )
        key = f"{self._assignment.prefix}/{messages.REPORT_FILE}"
        stored = self._store.put(key, report.model_dump_json().encode())
        timings = {
            "prepare": plan.seconds,
            "predict": scored_at - self._started,
            "report": time.monotonic() - scored_at,
        }
        result = views.EvaluateResult(
            rows=report.rows,
            main_metric=report.main_metric,
            metrics={name: estimate.value for name, estimate in report.metrics.items()},
            report=views.StoredReport(
                uri=self._store.locate(key).uri, bytes=stored.bytes, sha256=stored.sha256
            ),
            sources=plan.provenance.sources,
            left_out=plan.provenance.left_out,
            timings={step: round(seconds, 3) for step, seconds in timings.items()},
            versions=common.VERSIONS,
        )
        self._channel.send(messages.Finished(booster=None, result=result.model_dump(mode="json")))

    def _merge_summaries(self, keys: list[str]) -> tuple[importance.Sample, list[views.Notice]]:
        """Return the sample of all the pieces, and the warnings that their counts give."""
        sample, counts = self._new_sample(), []
        for key in keys:
            rows, by_model = parts.load_summary(self._store.get_unrecorded(parts.summary_key(key)))
            sample.merge(rows)
            counts.append(by_model)
            self._show_progress()
        return sample, [
            views.Notice(code=warning.code, message=title + warning.message)
            for title, of_model in zip(
                ("", "For compare_to: "), zip(*counts, strict=True), strict=False
            )
            for warning in value_counts.warnings(of_model, self._starts[-1])
        ]

    def _chunks(self, keys: list[str]) -> Iterator[Chunk]:
        query_column = self._roles.get("qid", [None])[0]
        for key in keys:
            chunk = parts.load(self._store.get_unrecorded(key), self._spec.slices, query_column)
            self._show_progress()
            if len(chunk.margins):
                yield chunk

    def _show_progress(self) -> None:
        if time.monotonic() - self._progressed_at > PROGRESS_SECONDS:
            self._progressed_at = time.monotonic()
            self._channel.send(messages.Progressed())

    def _new_sample(self) -> importance.Sample:
        return importance.Sample(self._plan.columns, self._plan.importance_rows, self._spec.seed)

    def _part_key(self, number: int) -> str:
        return f"{self._assignment.prefix}/scored/part-{number:06}.parquet"
