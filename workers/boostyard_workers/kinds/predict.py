"""One rank of a predict job, which writes a Parquet part for each of its pieces of the input.

The ranks do not form a rabit group. After its own pieces, rank 0 waits until the database has
recorded every part, and then computes the metrics and finishes the job.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from boostyard import views
from boostyard.specs import PredictSpec
from boostyard_app.common import messages
from boostyard_workers.data.plan import load_plan
from boostyard_workers.data.planning import pieces
from boostyard_workers.data.schema.encoding import Encoder
from boostyard_workers.data.sources.store import Store
from boostyard_workers.engine.models import input_models, predicting
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.ipc.worker_channel import WorkerChannel
from boostyard_workers.kinds import common, scoring_ranks


def run(config: ChildConfig, channel: WorkerChannel, store: Store) -> None:
    channel.send(messages.Joined())
    pa.set_cpu_count(config.threads)
    assert config.assignment.spec.kind == "predict"
    _Predicting(config, config.assignment.spec, channel, store).run()


class _Predicting:
    """The state of one rank during one attempt of a predict job."""

    def __init__(
        self, config: ChildConfig, spec: PredictSpec, channel: WorkerChannel, store: Store
    ) -> None:
        self._started = time.monotonic()
        self._config = config
        self._assignment = assignment = config.assignment
        self._spec = spec
        self._channel = channel
        self._store = store
        self._sources = common.sources_for(config, store)
        assert assignment.plan is not None
        self._plan = plan = load_plan(pieces.PredictPlan, store.get(assignment.plan))
        self._copied_schema = pa.ipc.read_schema(pa.py_buffer(store.get(plan.copied_schema)))
        # The parts of a plan of format 1 may come from ranks that do not know about estimators.
        self._model = input_models.read(
            store.get(plan.model), spec.model, ignore_estimator=plan.format == 1
        ).for_predicting()
        self._encoder = Encoder(plan.columns)
        self._predictor = predicting.Predictor(
            self._model,
            plan.columns,
            spec.output,
            config.threads,
            config.gpu is not None,
            spec.sort_quantiles,
        )

    def run(self) -> None:
        booster = self._predictor.booster
        scoring_ranks.score_share(
            self._config, self._channel, self._sources, self._plan, booster, self._predict_piece
        )
        if self._assignment.rank == 0:
            self._finish()

    def _predict_piece(self, number: int) -> messages.OutputPart:
        """Predict one piece, and store the result as the Parquet part with the same number."""
        piece = self._plan.pieces[number]
        batches, copied = pieces.read(piece, self._encoder, self._copied_schema, self._sources)
        metric_inputs, step = [], self._predictor.batch_rows

        def tables() -> Iterator[Any]:
            position = 0
            for batch in scoring_ranks.read_ahead(batches, self._config):
                for rows in (batch[start : start + step] for start in range(0, len(batch), step)):
                    kept = {
                        name: copied[name][position : position + len(rows)]
                        for name in self._spec.data.keep
                    }
                    yield pa.table(kept | self._predictor.columns(rows))
                    position += len(rows)
                    if self._spec.data.has_labels:
                        metric_inputs.append(self._predictor.metric_inputs(rows))

        path = self._config.scratch / "part"
        self._write(tables(), path)

        key = self._part_key(number)
        counts = piece.counts or self._encoder.take_counts()
        if self._spec.data.has_labels:
            counts |= self._store_metric_inputs(key, metric_inputs, copied)
        content = self._store.put_file(key, path)
        return messages.OutputPart(number=number, rows=piece.rows, content=content, counts=counts)

    def _write(self, tables: Iterator[Any], path: Path) -> None:
        """Write `tables` as one Parquet file. A GPU predicts the next while each is written."""
        dictionaries = ["prediction"] if self._model.classes else False
        writer, writing = None, None
        with ThreadPoolExecutor(1, "write-behind") as thread:
            for table in tables:
                writer = writer or pq.ParquetWriter(path, table.schema, use_dictionary=dictionaries)
                if writing:
                    writing.result()
                writing = thread.submit(writer.write_table, table)
                if not self._config.gpu:
                    writing.result()
        assert writer is not None and writing is not None
        writing.result()
        writer.close()

    def _store_metric_inputs(
        self, part_key: str, batches: list[dict[str, Any]], copied: Any
    ) -> pieces.Counts:
        """Store the values that rank 0 needs from this part to compute the job's metrics.

        Returns the count of rows that have no label, from which a warning is made.
        """
        roles = self._plan.columns.roles
        metric_inputs = {
            name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]
        }
        columns = {
            name: pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            for name, values in metric_inputs.items()
        }
        if "qid" in roles:
            columns["qid"] = copied[roles["qid"][0].name]
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table(columns), sink, write_page_checksum=True)
        self._store.put(_metric_inputs_key(part_key), sink.getvalue().to_pybytes())
        unlabelled = int((~predicting.is_labelled(metric_inputs)).sum())
        label = (roles.get("label") or roles["label_lower_bound"])[0]
        return {"labels_dropped": {label.name: unlabelled} if unlabelled else {}}

    def _finish(self) -> None:
        """Complete the predictions folder, compute the metrics, and report the job's result."""
        keys = [self._part_key(number) for number in range(len(self._plan.pieces))]
        # Copy the parts of earlier attempts into this attempt's folder, so that the result is one
        # folder. Their metric inputs are not copied, so `keys` points back at the originals.
        for part in self._assignment.parts_done:
            self._store.put(keys[part.number], self._store.get(part.content))
            keys[part.number] = part.content.key
        metrics = self._metrics(keys) if self._spec.data.has_labels else None
        folder = f"{self._assignment.prefix}/predictions"
        self._store.put(f"{folder}/_SUCCESS", b"")
        result = views.PredictResult(
            rows=sum(piece.rows for piece in self._plan.pieces),
            uri=self._store.locate(folder).uri,
            metrics=metrics,
            files=len(self._plan.files),
            sources=self._plan.provenance.sources,
            left_out=self._plan.provenance.left_out,
            timings={
                "prepare": round(self._plan.seconds, 3),
                "predict": round(time.monotonic() - self._started, 3),
            },
            versions=common.VERSIONS,
        )
        self._channel.send(messages.Finished(booster=None, result=result.model_dump(mode="json")))

    def _metrics(self, part_keys: list[str]) -> dict[str, float | None]:
        """Compute the metrics over all rows, from the metric inputs stored with each part."""
        contents = (self._store.get_unrecorded(_metric_inputs_key(key)) for key in part_keys)
        table = pa.concat_tables(
            pq.read_table(pa.BufferReader(content), page_checksum_verification=True)
            for content in contents
        )
        metric_inputs = {
            name: table[name].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
            for name in table.column_names
            if name != "qid"
        }
        queries = table["qid"] if "qid" in table.column_names else None
        return predicting.compute_metrics(
            self._model, self._spec.eval_metric, metric_inputs, queries
        )

    def _part_key(self, number: int) -> str:
        return f"{self._assignment.prefix}/predictions/part-{number:06}.parquet"


def _metric_inputs_key(part_key: str) -> str:
    """Return the key of a part's metric inputs, in a folder beside the predictions folder."""
    part = PurePosixPath(part_key)
    return str(part.parent.with_name("facts") / part.name)
