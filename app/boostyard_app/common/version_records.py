"""What a version of a registered model stores about its job, which may be deleted afterwards."""

import json

from pydantic import BaseModel

from boostyard.registry import Lineage
from boostyard.views import JobState
from boostyard_app.common.errors import ReplicaTooOld
from boostyard_app.common.messages import Training

RECORD_FORMAT = 1


class Origin(BaseModel):
    """All that submitting an evaluate job needs to know of the train job that made a model."""

    training: Training
    state: JobState
    sweep_id: str | None
    """The sweep that launched the train job, if any."""
    best_trial_job_id: str | None
    """A job of that sweep which has the same parameters, and held rows out."""
    upload_checksums: dict[str, str]
    """The checksum of each upload that the job read, by URI."""


class VersionRecord(BaseModel):
    format: int = RECORD_FORMAT
    lineage: Lineage
    origin: Origin

    @classmethod
    def parse(cls, text: str) -> "VersionRecord":
        fields = json.loads(text)
        if fields["format"] > RECORD_FORMAT:
            raise ReplicaTooOld("this model version")
        return cls.model_validate(fields)
