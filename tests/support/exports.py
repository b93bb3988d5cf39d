"""A table with every kind of column that MLflow could misread, and ways to get its exports."""

import io
import json
import zipfile

import numpy as np
import pandas as pd

from tests.support.tables import put_frame, spec_for

LARGE_ID = 2**53
ODD_NAME = 'on: "no" #é\n- 1'
"""A column name that would be something else if it were written into YAML as it is."""
MARKER = -999.9


def customers(rows=400):
    """Return features that each affect `y`, and its class `label`. Most features have gaps."""
    random = np.random.default_rng(0)

    def pick(*values, dtype=None):
        codes = random.integers(len(values), size=rows)
        return pd.Series([values[code] for code in codes], dtype=dtype), codes % 2

    hours = ["2024-03-01T01:00", "2024-03-01T04:00", "2024-03-01T07:00", None]
    columns = {
        "code": pick("007", "7", "NA", None, "Zürich"),
        "account": pick(LARGE_ID, LARGE_ID + 1, LARGE_ID + 2),
        "seen": pick(*hours, dtype="datetime64[us, Asia/Tokyo]"),
        "active": pick(True, False, True, None, dtype="boolean"),
        "vector": pick([0.5, 1.0], [0.5, 2.0], [None, 3.0], None),
        "calls": pick(1, 2, 3, None, dtype="Int64"),
        ODD_NAME: pick(-5.5, 1.5, 2.5, MARKER, dtype="float32"),
    }
    y = sum(effect for _, effect in columns.values()) + random.normal(0, 0.3, rows)
    features = pd.DataFrame({name: values for name, (values, _) in columns.items()})
    return features.assign(y=y, label=np.select([y < 2.5, y < 3.8], ["007", "NA"], "no"))


def train_on(cluster, frame, label="label", data=None, **more):
    """Train on `customers()` or a variant of it, and return the job and the data's URI."""
    uri = put_frame(cluster, frame)
    data = {"categorical": ["account"], "missing": [MARKER], **(data or {})}
    return cluster.train(spec_for(uri, label, ranks=1, data=data, **more)), uri


def as_json(frame):
    """Return the frame's rows as JSON would give them, with each time in its own zone."""
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return json.loads(json.dumps(rows, default=pd.Timestamp.isoformat))


def export_of(cluster, job, folder, **query):
    """Unpack the job's MLflow export into `folder`, and return the folder."""
    response = cluster.http.get(f"/v1/jobs/{job.id}/model", params={"format": "mlflow", **query})
    response.raise_for_status()
    zipfile.ZipFile(io.BytesIO(response.content)).extractall(folder)
    return folder
