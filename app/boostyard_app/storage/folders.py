"""The layout of folders in object storage, and the random ids that name them."""

import secrets

from boostyard_app.common.messages import Phase
from boostyard_app.db.tables import Attempt


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(10)}"


def of_dataset(cluster_id: str, dataset_id: str) -> str:
    return f"{cluster_id}/datasets/{dataset_id}"


def of_job(cluster_id: str, job_id: str) -> str:
    return f"{cluster_id}/jobs/{job_id}"


def of_model_version(cluster_id: str, version_id: str) -> str:
    return f"{cluster_id}/models/{version_id}"


def of_plan(cluster_id: str, job_id: str) -> str:
    """Return the folder for the plans that a job owns.

    This is outside the job's own folder, because a resumed job shares its original's plan and can
    outlive the original.
    """
    return f"{cluster_id}/plans/{job_id}"


def of_attempt(cluster_id: str, attempt: Attempt) -> str:
    """Return the folder for an attempt's objects. Preparing writes inside the plan's folder."""
    job, parent = attempt.job, of_job(cluster_id, attempt.job_id)
    if attempt.phase is Phase.PREPARE:
        parent = f"{of_plan(cluster_id, job.plan_owner)}/{job.id}"
    return f"{parent}/attempt-{attempt.number}"
