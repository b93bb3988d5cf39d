"""API keys and projects, for tests on a cluster that requires keys (the `closed` fixture)."""

import secrets
from dataclasses import dataclass

import httpx

from boostyard import Client
from tests.support.tables import numbers, spec_for

FIRST_KEY = f"first-{secrets.token_hex(16)}"
"""The operator's key. Pass it to a cluster as `first_key` to turn authentication on."""


@dataclass
class Membership:
    """An API key in one project, with an SDK client and an HTTP client that send the key."""

    key: object
    client: Client
    http: httpx.Client

    def small_spec(self, **options):
        """Upload 200 rows to the project, and return a spec that trains on them with one rank.

        `options` are passed to `spec_for`.
        """
        return spec_for(self.client.upload(numbers(200)).uri, **{"ranks": 1, **options})


def new_member(cluster, role="member", project=None):
    """Create a key with `role` in `project`, or in a new project, and return its `Membership`."""
    key = cluster.client.create_key(role, project=project or f"team-{secrets.token_hex(4)}")
    return Membership(key, Client(cluster.url, key.secret), cluster.http_as(key.secret))
