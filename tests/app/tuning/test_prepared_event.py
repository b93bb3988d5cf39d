"""What a sweep reports when it has been prepared."""

from tests.support.jobs import wait_for
from tests.support.tables import numbers, put_frame, spec_for, tune_spec


def test_a_sweep_with_folds_reports_all_the_rows_of_its_file(embedded):
    train = spec_for(put_frame(embedded, numbers(2000)), ranks=99)
    job = embedded.client.submit(tune_spec(train, folds=3))
    wait_for(embedded, job, lambda latest: latest.goal, "it is prepared")
    embedded.client.cancel(job.id)
    messages = {event.code: event.message for event in embedded.client.events(job.id)}
    assert messages["prepared"] == "Found 2,000 rows and 8 features."
