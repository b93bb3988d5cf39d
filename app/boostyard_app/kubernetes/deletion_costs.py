"""Marking the pods of busy workers, so that scaling a Deployment down removes idle ones first.

An autoscaler chooses only the number of pods. Kubernetes then removes those with the lowest
deletion cost. The API sets the costs, because workers run users' plugins and so get no token.

Each pass compares the pods' own annotations with the database, so any number of replicas may run
it, and the next pass corrects a cost that a slower replica has set from older facts.
"""

from pathlib import Path

import httpx
import structlog
from sqlalchemy import select

from boostyard_app.db import progress
from boostyard_app.db.database import Database
from boostyard_app.db.tables import Rank
from boostyard_app.kubernetes import pods

ANNOTATION = "controller.kubernetes.io/pod-deletion-cost"
IDLE, BUSY = "0", "1"
"""A pod without the annotation costs 0. There are only two costs, so that patches are rare."""
INTERVAL_SECONDS = 5

log = structlog.get_logger()


class DeletionCosts:
    """Keeps the costs of the pods that `selector` matches. Each is named as its worker is."""

    def __init__(
        self,
        db: Database,
        selector: str,
        server: httpx.URL,
        service_account: Path = pods.SERVICE_ACCOUNT,
    ) -> None:
        self._db = db
        self._selector = selector
        self._server = server
        self._service_account = service_account
        self._is_failing = False

    def step(self) -> None:
        """Patch each pod whose cost is wrong. A failure is logged once, and not at every step."""
        try:
            with pods.connect(self._server, self._service_account) as namespace:
                self._update(namespace)
        except (httpx.HTTPError, OSError) as error:
            if not self._is_failing:
                cause = f"{type(error).__name__}: {error}"
                if isinstance(error, httpx.HTTPStatusError):
                    cause = error.response.text  # It names any permission that is missing.
                log.warning("cannot mark busy pods, so scaling down may remove them", cause=cause)
            self._is_failing = True
        else:
            self._is_failing = False

    def _update(self, namespace: pods.Pods) -> None:
        annotations_by_pod = namespace.annotations(self._selector)
        with self._db.read() as session:
            busy = set(session.scalars(select(Rank.worker).where(Rank.released_at.is_(None))))
        refusal = None
        for name, annotations in annotations_by_pod.items():
            cost = BUSY if name in busy else IDLE
            if annotations.get(ANNOTATION, IDLE) == cost:
                continue
            try:
                namespace.annotate(name, {ANNOTATION: cost})
            except httpx.HTTPStatusError as error:
                refusal = error  # An admission policy may refuse one pod and allow the rest.
            progress.note()
        if refusal:
            raise refusal
