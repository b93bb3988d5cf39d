"""Each kind of model gives a predict job's columns."""

import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost

from boostyard import BoostyardError, Model
from boostyard.scoring.description import describe
from boostyard_workers.engine.models import averaging
from tests.promises.stored_state import ARCHIVES
from tests.sdk.scoring.comparing import assert_same_everywhere, job_output, model_of, rows_of
from tests.support import plugins
from tests.support.clusters import Embedded
from tests.support.tables import booster_of, mixed, numbers, put_model, spec_for

FRAME = mixed(300)
FRAME = FRAME.assign(
    grade=pd.qcut(FRAME["y"], 3, labels=False) * 10,
    is_high=FRAME["y"] > 0,
    days=np.exp(FRAME["y"] / 3),
    days_at_most=np.exp(FRAME["y"] / 3).where(np.arange(300) % 4 > 0, np.inf),
    query=np.arange(300) // 10,
)
ROWS = pa.Table.from_pandas(FRAME[:25])
# The quantiles are out of order where that is possible. XGBoost 3.4 refuses such a list.
ALPHAS = [0.55, 0.45, 0.5] if xgboost.__version__.startswith("3.2.") else [0.45, 0.5, 0.55]
QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": ALPHAS}
FEATURES = {"features": ["x0", "x3", "region"]}
HELD_OUT = {"validation_fraction": 0.4}
slow = pytest.mark.slow


def case(name, label, params=None, data=None, options=None, marks=(), **more):
    return pytest.param(label, params, data or {}, more, options or {}, id=name, marks=marks)


@pytest.mark.parametrize(
    ("label", "params", "data", "more", "options"),
    [
        case("text classes", "label"),
        case("softmax", "grade", {"objective": "multi:softmax"}),
        case("threshold", "label", data=HELD_OUT, calibrate=True, threshold=0.3),
        case("sorted quantiles", "y", QUANTILES, options={"sort_quantiles": True}),
        case(
            "contributions",
            "grade",
            {"objective": "multi:softprob"},
            options={"output": "contributions"},
        ),
        case("leaves", "y", {"num_parallel_tree": 2}, options={"output": "leaf"}),
        case("base margin", "label", data={"base_margin": "x5"}, options={"output": "margin"}),
        case("linear", "y", {"booster": "gblinear"}, {"features": ["x0", "x3"]}),
        case("boolean classes", "is_high", {"objective": "binary:logitraw"}, marks=slow),
        case("hinge", "label", {"objective": "binary:hinge"}, marks=slow),
        case("dart", "label", {"booster": "dart", "rate_drop": 0.3}, marks=slow),
        case(
            "two labels",
            ["y", "days"],
            {"multi_strategy": "multi_output_tree"},
            {"features": ["x0", "x3"]},
            marks=slow,
        ),
        case("cox", "days", {"objective": "survival:cox"}, marks=slow),
        case(
            "accelerated failure time",
            None,
            data={"label_lower_bound": "days", "label_upper_bound": "days_at_most"},
            marks=slow,
        ),
        case("ranking", "grade", {"objective": "rank:ndcg"}, {"qid": "query"}, marks=slow),
        case(
            "contributions and base margins",
            ["y", "days"],
            data={"base_margin": ["x6", "x5"]},
            options={"output": "contributions"},
            marks=slow,
        ),
    ],
)
def test_a_trained_model_scores_as_in_a_job(embedded, label, params, data, more, options):
    spec = spec_for(FRAME, "", 1, 5, params, FEATURES, **more)
    spec["data"] |= {"label": label, **data}
    job = embedded.train(spec)
    margins = {"base_margin": data.get("base_margin")}
    expected = job_output(embedded, job, ROWS, data=margins, **options)
    assert_same_everywhere(model_of(embedded, job), ROWS, expected, **options)


@slow
def test_an_average_of_models_scores_as_in_a_job(embedded):
    specs = [spec_for(FRAME, "y", 1, 3, {"max_depth": depth}, FEATURES) for depth in (1, 4)]
    jobs = [embedded.train(spec) for spec in specs]
    average = averaging.averaged([booster_of(embedded, job).save_raw() for job in jobs])
    expected = job_output(embedded, put_model(embedded, average), ROWS)
    assert_same_everywhere(Model.load(average.save_raw()), ROWS, expected)


@slow
def test_a_model_from_a_plugins_objective_needs_no_plugin(tmp_path):
    cluster = Embedded(tmp_path)
    cluster.environment["PYTHONPATH"] = plugins.install(tmp_path / "plugins")
    with cluster:
        objective = {"objective": "asymmetric", "config": {"shortfall_cost": 9}}
        job = cluster.train(spec_for(FRAME, "y", 1, data=FEATURES, plugins=objective))
        assert_same_everywhere(model_of(cluster, job), ROWS, job_output(cluster, job, ROWS))


def test_a_model_of_libsvm_takes_entries_by_index(embedded, tmp_path):
    frame = numbers(200, features=5)
    records = [
        {index: round(float(value), 3) for index, value in enumerate(row[:5]) if value > -0.3}
        for row in frame.to_numpy()
    ]
    lines = (
        " ".join([str(label), *(f"{index}:{value}" for index, value in record.items())])
        for label, record in zip(frame["label"], records, strict=True)
    )
    (path := tmp_path / "rows.libsvm").write_text("\n".join(lines))
    job = embedded.train({"data": {"train": path}, "num_boost_round": 5})
    model, expected = model_of(embedded, job), rows_of(job_output(embedded, job, path))
    named = [{f"f{index}": value for index, value in record.items()} for record in records]
    assert {} in records
    assert rows_of(model.predict(records)) == expected
    assert rows_of(model.predict([each | {"f99": 1, "id": "a"} for each in named])) == expected
    assert rows_of(model.predict(pd.DataFrame(named).assign(id="a"))) == expected
    with pytest.raises(BoostyardError, match=r"5 features with no names.* 'age'"):
        model.predict_one({"age": 3})


def test_a_stock_estimator_stops_at_its_best_round(embedded, tmp_path):
    features = FRAME[["x0", "x3", "region"]].astype({"region": "category"})
    estimator = xgboost.XGBClassifier(
        enable_categorical=True, early_stopping_rounds=3, learning_rate=1, n_jobs=1
    )
    labels = FRAME["is_high"].astype(int)
    estimator.fit(
        features[:200], labels[:200], eval_set=[(features[200:], labels[200:])], verbose=0
    )
    estimator.save_model(path := tmp_path / "model.json")
    model = Model.load(path)
    assert_same_everywhere(model, ROWS, job_output(embedded, put_model(embedded, estimator), ROWS))
    assert (
        model.predict(features)["probability_1"] == estimator.predict_proba(features)[:, 1]
    ).all()

    estimator.get_booster().save_model(path)
    with pytest.warns(UserWarning, match="was best at round"):
        Model.load(path)


def test_a_stock_model_with_no_names_takes_columns_or_vectors_by_position():
    matrix = FRAME[["x0", "x3", "x4"]].to_numpy()
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(matrix, FRAME["y"]), 5)
    model, expected = Model.load(booster.save_raw()), booster.inplace_predict(matrix).tolist()
    vectors = pd.DataFrame({"first": matrix[:, 0], "others": list(matrix[:, 1:])})
    for frame in (pd.DataFrame(matrix), vectors):
        assert model.predict(frame)["prediction"].tolist() == expected
        assert [each["prediction"] for each in model.predict(frame.to_dict("records"))] == expected
    with pytest.raises(BoostyardError, match=r"3 features with no names\. The table has 4"):
        model.predict(vectors.assign(id=1))


@pytest.mark.parametrize("archive", sorted(ARCHIVES.iterdir()), ids=lambda path: path.name)
def test_each_releases_model_scores_as_its_predict_job_did(archive, tmp_path):
    with tarfile.open(archive) as stored:
        stored.extractall(tmp_path, filter="data")
    rows = pd.read_csv(tmp_path / "rows.csv")
    scores = {path: Model.load(path).predict(rows) for path in tmp_path.glob("state/**/final/*")}
    parts = list(tmp_path.glob("state/objects/*/jobs/*/*/predictions/*.parquet"))
    assert parts
    for expected in (pq.read_table(part).to_pandas() for part in parts):
        # The archive has other jobs' models too. One job's two formats must give the stored output.
        matching = [
            path
            for path, each in scores.items()
            if (each["probability_Yes"] - expected["probability_Yes"]).abs().max() < 1e-6
        ]
        assert {path.suffix for path in matching} == {".json", ".ubj"}
        pd.testing.assert_frame_equal(scores[matching[0]], expected, atol=1e-6)


def test_the_description_is_read_from_json_as_xgboost_reads_it(embedded):
    names = {"region": 'r\\u00e9 "gion"\\', "x0": "日\t本"}
    frame = FRAME[["x0", "region", "label"]].rename(columns=names)
    job = embedded.train(
        spec_for(frame, ranks=1, data={"exclude": []}, metadata={"boostyard": "x"})
    )
    content = embedded.http.get(f"/v1/jobs/{job.id}/model", params={"format": "json"}).content
    description, columns = describe(content)
    assert description.classes == ["No", "Yes"]
    assert [column.name for column in columns] == [names["x0"], names["region"]]
    assert columns[1].categories == sorted(FRAME["region"].dropna().unique())
    assert columns == Model.load(content).features
