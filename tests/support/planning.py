"""Planning a job's data in the test's own process."""

from boostyard_workers.data.planning.planner import Planner


def plan_data(data, params, context, known=None, deciding_metrics=()):
    """Open the data, and return its plan and sample for the spec's own split."""
    return Planner(data, params, context, known, deciding_metrics).plan(data, context)
