"""An API with no workers and no control loops, served by uvicorn in a thread of the test.

It starts in milliseconds. No job ever runs on it, so a test writes the rows and objects that a job
would have left.
"""

import socket
import threading
from contextlib import contextmanager
from datetime import UTC, datetime

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import uvicorn
from sqlalchemy import update

from boostyard import Client, JobState
from boostyard_app.common.messages import OutputPart
from boostyard_app.common.settings import Settings
from boostyard_app.db import schema
from boostyard_app.db.database import Database
from boostyard_app.db.tables import Checkpoint, Job, PredictionPart
from boostyard_app.jobs.long_poll import LongPolls
from boostyard_app.server.app import create_app
from boostyard_app.storage.objects import Storage
from boostyard_app.web.dependencies import Service

DATA = {"train": "s3://lake/rows.csv", "label": "y"}
"""A spec's `data` that the API accepts. Nothing reads it."""


@contextmanager
def bare_api(folder, **settings):
    """Yield a running `BareApi`, which uses SQLite and `folder` unless `settings` say otherwise."""
    settings = Settings(**{"state_dir": folder, "data_roots": ["s3://lake"], **settings})
    db = Database(settings.database_url)
    schema.upgrade(db)
    service = Service(settings, db, Storage(settings.storage_url), on_loopback=True)
    app = create_app(service, LongPolls(db), readiness=None)
    options = {"log_config": None, "lifespan": "off", "ws": "none", "timeout_graceful_shutdown": 5}
    server = uvicorn.Server(uvicorn.Config(app, **options))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        api = BareApi(service, listener.getsockname())
        thread.start()
        try:
            with api.client, api.http:
                yield api
        finally:
            server.should_exit = True
            thread.join()
            db.engine.dispose()


class BareApi:
    """The API's clients, and direct access to its `db` and `storage`."""

    def __init__(self, service, address):
        self.db, self.storage, self.address = service.db, service.storage, address
        self.url = f"http://{address[0]}:{address[1]}"
        self.client = Client(self.url, "")
        self.http = httpx.Client(base_url=self.url, timeout=90)

    def connect(self, method, path, *headers, body=b""):
        """Send the start of a request on a new socket, and return the socket without reading.

        The receive buffer is small, so that the API soon has to wait if the test does not read.
        """
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        connection.settimeout(90)
        connection.connect(self.address)
        head = "\r\n".join([f"{method} {path} HTTP/1.1", "Host: localhost", *headers, "", ""])
        connection.sendall(head.encode() + body)
        return connection

    def add(self, *rows):
        with self.db.write() as session:
            session.add_all(rows)

    def change_job(self, job_id, **columns):
        with self.db.write() as session:
            session.execute(update(Job).where(Job.id == job_id).values(**columns))

    def cancelled_job(self, model=b"model"):
        """Return the id of a cancelled train job, whose checkpoint of round 1 holds `model`."""
        job_id = self.client.cancel(self.client.submit({"data": DATA}).id).id
        booster = {"ubj": self.storage.write(f"{job_id}/model.ubj", [model])}
        at = datetime.now(UTC)
        self.add(Checkpoint(job_id=job_id, round=1, attempt=1, booster=booster, created_at=at))
        return job_id

    def predict_job(self, tables):
        """Return the id of a predict job that has succeeded, with a part for each Arrow table."""
        spec = {"kind": "predict", "model": "s3://lake/model.ubj", "data": {"input": DATA["train"]}}
        job_id = self.client.submit(spec).id
        for number, table in enumerate(tables):
            sink = pa.BufferOutputStream()
            pq.write_table(table, sink, use_dictionary=False)
            content = self.storage.write(f"{job_id}/part-{number}", [sink.getvalue().to_pybytes()])
            part = OutputPart(number=number, rows=len(table), content=content, counts={})
            self.add(PredictionPart(job_id=job_id, number=number, attempt=1, part=part))
        self.change_job(job_id, state=JobState.SUCCEEDED)
        return job_id
