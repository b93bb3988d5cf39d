"""What a predict job writes to its log."""

from tests.support.tables import numbers, predict_spec, put_frame, spec_for


def test_scoring_a_binary_model_with_labels_logs_no_warning(embedded):
    uri = put_frame(embedded, numbers(200))
    model = embedded.train(spec_for(uri, ranks=1, rounds=1))
    job = embedded.train(predict_spec(model, uri, ranks=1, data={"label": "label"}))
    assert job.result.metrics["auc"] > 0.5
    log = "\n".join(line.message for line in embedded.client.logs(job.id))
    assert "200 rows" in log
    assert "warning" not in log.lower()
