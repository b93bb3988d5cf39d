"""Training on one file format and predicting on another."""

import numpy as np
import pandas as pd
import pytest

from tests.support.jobs import warnings_of
from tests.support.tables import output_of, predict_spec

pytestmark = pytest.mark.slow


def test_every_format_gives_the_same_predictions(embedded):
    index = np.arange(120)
    frame = pd.DataFrame(
        {
            "size": np.where(index % 7, index * 1.001, np.nan).round(3),
            "town": np.array(["Ulm", "007", None])[index % 3],
            "is_new": index % 2 == 0,
            "moment": pd.Timestamp("2024-01-01") + pd.to_timedelta(index * 37 % 120 * 7, "h"),
            "y": index / 50 + (index % 3 == 1) + index % 2 + index * 37 % 120 / 40,
        }
    )
    paths = {end: embedded.data_root / f"formats.{end}" for end in ("xlsx", "jsonl", "csv", "pq")}
    frame.to_excel(paths["xlsx"], index=False)
    frame.to_json(paths["jsonl"], orient="records", lines=True, date_format="iso")
    frame.to_csv(paths["csv"], index=False)
    frame.to_parquet(paths["pq"])
    uris = [path.as_uri() for path in paths.values()]

    outputs = []
    for uri in uris[:2]:
        job = embedded.train({"data": {"train": uri, "label": "y"}, "num_boost_round": 20})
        assert min(job.result.importance[name] for name in frame.columns[:-1]) > 0
        scoring = embedded.train(predict_spec(job, uris))
        assert not warnings_of(job) and not warnings_of(scoring)
        outputs += list(output_of(embedded, scoring).prediction.to_numpy().reshape(4, -1))
    assert all((output == outputs[0]).all() for output in outputs)


def test_libsvm_weights_shape_the_model_and_its_metrics(embedded):
    weighted, plain = (embedded.data_root / name for name in ("weighted.txt", "plain.txt"))
    weighted.write_text("0:1 0:1\n1:4 0:1\n" * 20)
    plain.write_text("0 0:1\n1 0:1\n")
    data = {"train": weighted.as_uri(), "evals": {"e": plain.as_uri()}}
    job = embedded.train({"data": data, "num_boost_round": 10})

    for path, error in ((weighted, 0.2), (plain, 0.5)):
        scoring = embedded.train(predict_spec(job, path.as_uri(), data={"label": "label"}))
        assert output_of(embedded, scoring).probability_1[0] == pytest.approx(0.8, abs=0.01)
        assert scoring.result.metrics["error"] == pytest.approx(error)
    assert len(output_of(embedded, embedded.train(predict_spec(job, weighted.as_uri())))) == 40
