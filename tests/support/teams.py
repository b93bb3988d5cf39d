"""A closed service, and projects on it."""

import secrets
from dataclasses import dataclass

import httpx

from boostyard import Client
from tests.support.tables import numbers, spec_for

FIRST_KEY = f"first-{secrets.token_hex(16)}"


@dataclass
class Membership:
    key: object
    client: Client
    http: httpx.Client

    def small_spec(self, **options):
        return spec_for(self.client.upload(numbers(200)).uri, **{"ranks": 1, **options})


def join(cluster, role="member", project=None):
    """By default, a new project."""
    key = cluster.client.create_key(role, project=project or f"team-{secrets.token_hex(4)}")
    return Membership(key, Client(cluster.url, key.secret), cluster.http_as(key.secret))
