"""A user's program, which `test_previous_release.py` runs on the previous release's SDK.

It takes the path of a CSV file with a `Churn` column, and prints the id of the job that it trained.
"""

import sys

from boostyard import ApiError, Client, DataSpec, JobFailed, TrainSpec

with Client() as client:
    dataset = client.upload(sys.argv[1])
    data = DataSpec(train=dataset.uri, label="Churn", validation_fraction=0.2)
    spec = TrainSpec(data=data, num_boost_round=5, resources={"ranks": 2}, labels={"sdk": "old"})
    job = client.wait(client.submit(spec).id)
    assert (job.result.rounds, job.result.rows) == (5, {"train": 1600, "valid": 400})
    assert client.metrics(job.id).rounds == [1, 2, 3, 4, 5]
    assert [event.state for event in client.events(job.id)][-1] == "succeeded"
    assert [checkpoint.round for checkpoint in client.checkpoints(job.id)] == [5]
    assert [each.id for each in client.jobs(labels={"sdk": "old"})] == [job.id]
    client.download_model(job.id, "model.ubj")
    client.predict(job.id, sys.argv[1], "scores.parquet")

    train = {"data": data.model_dump(exclude_unset=True), "num_boost_round": 5}
    space = {"max_depth": {"choice": [2, 3]}}
    tune = {"kind": "tune", "train": train, "space": space, "trials": 2, "metric": "logloss"}
    sweep = client.wait(client.submit(tune).id)
    assert [trial.state for trial in client.trials(sweep.id)] == ["succeeded"] * 2

    endless = client.submit(train | {"num_boost_round": 100_000})
    assert client.cancel(endless.id).state == "cancelled"

    codes = []
    try:
        client.wait(client.submit({"data": {"train": dataset.uri, "label": "Chrun"}}).id)
    except JobFailed as failed:
        codes.append(failed.job.error.code)
    try:
        client.cancel(job.id)
    except ApiError as error:
        codes.append(error.code)
    assert codes == ["column_not_found", "job_ended"], codes

print(job.id)
