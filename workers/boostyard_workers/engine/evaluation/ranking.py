"""The metrics of ranking models. Each is a mean over queries, and equals XGBoost's."""

import hashlib
from typing import Any

import numpy as np
import pyarrow as pa

from boostyard_workers.data.rows import Array
from boostyard_workers.engine.evaluation import intervals, ordering
from boostyard_workers.engine.evaluation.spill import Table

TOP = 10
METRICS = ("ndcg", f"ndcg@{TOP}", "map", f"pre@{TOP}")


def query_numbers(query_ids: pa.ChunkedArray) -> Array:
    """Return a 64-bit hash of each query id, so that no table of all the ids is needed."""
    encoded = query_ids.cast(pa.large_string()).combine_chunks().dictionary_encode("encode")
    digests = b"".join(
        hashlib.blake2b(repr(name).encode(), digest_size=8).digest()
        for name in encoded.dictionary.to_pylist()
    )
    numbers: Array = np.frombuffer(digests, "<u8")[encoded.indices.to_numpy()]
    return numbers


class Ranking:
    """A model that orders the rows of each query."""

    main_metric = "ndcg"

    def __init__(self, table: Table, has_exponential_gain: bool) -> None:
        self._has_exponential_gain = has_exponential_gain
        self._is_graded = False
        self._empty_queries = self._tied_queries = 0
        keys = table.derive(lambda query: query.astype(np.uint32), "query")
        queries = Table(table.scratch)
        for part in ordering.sort(table.view("query", "label", "margins", "weight", key=keys)):
            names = ("query", "label", "margins", "weight")
            queries.append(**self._score(*(part.read(name, 0, part.rows) for name in names)))
        self.measures = {
            name: intervals.mean(
                queries,
                queries.columns[name],
                intervals.average(queries, np.asarray, f"random {name}"),
                (0, 1),
                higher_is_better=True,
            )
            for name in METRICS
        }
        self.notes = [
            f"Metrics and intervals are over {queries.rows:,} queries. The baseline is the "
            "expected score of a random order."
        ]
        if self._is_graded:
            self.notes.append(f"map and pre@{TOP} count every label above 0 as relevant.")
        if self._empty_queries:
            self.notes.append(
                f"{self._empty_queries:,} of the queries have no relevant row. As in XGBoost, they "
                "score 1 in ndcg and map."
            )
        if self._empty_queries and "weight" in table.columns:
            self.notes.append(
                "Those queries count by their weights here. XGBoost's own ndcg leaves their "
                "weights out of its sum, and so differs."
            )
        if self._tied_queries:
            self.notes.append(
                f"In {self._tied_queries:,} of the queries, rows with different labels have equal "
                "scores. As in XGBoost, those rows keep their order in the data, which flatters "
                "the model if the data is sorted by label."
            )

    def _score(
        self, query: Array, labels: Array, margins: Array, weight: Array
    ) -> dict[str, Array]:
        """Return each query's weight, its metrics, and their expected values in a random order."""
        _, codes, sizes = np.unique(query, return_inverse=True, return_counts=True)
        starts = np.cumsum(sizes) - sizes
        positions = np.arange(len(query)) - np.repeat(starts, sizes)

        def descending(values: Array) -> Array:
            order = ordering.stable_order(~ordering.to_keys(values))
            result: Array = order[ordering.stable_order(codes[order])]
            return result

        def total(values: Array) -> Array:
            return np.add.reduceat(values, starts, dtype=np.float64)

        label, score = labels[:, 0].astype(np.float64), margins[:, 0]
        order = descending(score)
        gain = np.exp2(label) - 1 if self._has_exponential_gain else label
        ranked, ideal = gain[order], gain[descending(label)]
        is_tie = (np.diff(score[order]) == 0) & (np.diff(ranked) != 0) & (positions[1:] > 0)
        self._tied_queries += int(np.count_nonzero(total(np.append(is_tie, False))))
        self._is_graded |= bool((label > 1).any())

        # A query has the weight of its last row, as it does in training.
        scores = {"weight": weight[ordering.stable_order(codes)[starts + sizes - 1]]}
        discount, is_top = 1 / np.log2(positions + 2), positions < TOP
        for name, discounts in (("ndcg", discount), (f"ndcg@{TOP}", discount * is_top)):
            best, expected = total(ideal * discounts), total(ranked) / sizes * total(discounts)
            scores[name] = np.where(best > 0, total(ranked * discounts) / best, 1)
            scores[f"random {name}"] = np.where(best > 0, expected / best, 1)

        is_hit = ranked > 0
        hits, harmonic = total(is_hit), total(1 / (positions + 1))
        self._empty_queries += int(np.count_nonzero(hits == 0))
        hits_so_far = np.cumsum(is_hit) - np.repeat(np.cumsum(hits) - hits, sizes)
        expected = (harmonic + (hits - 1) / np.maximum(sizes - 1, 1) * (sizes - harmonic)) / sizes
        return scores | {
            "map": np.where(hits > 0, total(is_hit * hits_so_far / (positions + 1)) / hits, 1),
            "random map": np.where(hits > 0, expected, 1),
            f"pre@{TOP}": total(is_hit & is_top) / np.minimum(sizes, TOP),
            f"random pre@{TOP}": hits / sizes,
        }

    def details(self) -> dict[str, Any]:
        return {}
