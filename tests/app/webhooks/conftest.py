"""An API with a webhook sender and a receiver, all in the test's own process."""

from contextlib import ExitStack
from ipaddress import ip_address

import pytest
from sqlalchemy import update

from boostyard_app.common.settings import Settings
from boostyard_app.db.database import now
from boostyard_app.db.loop import Loop
from boostyard_app.db.webhook_tables import Delivery
from boostyard_app.webhooks import posting
from boostyard_app.webhooks.sender import Sender
from tests.support.bare_api import DATA, bare_api
from tests.support.receivers import Receiver
from tests.support.waiting import until

LOOPBACK = "127.0.0.1"
HOSTS = f"{LOOPBACK}:*,listed.test:*,*.wild.test:*"


class Rig:
    """A `BareApi` on which cancelling a job causes an event, and senders that the test starts."""

    def __init__(self, api, stack):
        self.db, self.client, self.http, self._stack = api.db, api.client, api.http, stack

    def receiver(self, *arguments, **options):
        return self._stack.enter_context(Receiver(*arguments, **options))

    def start_sender(self, **settings):
        """Start what a replica runs to send deliveries, and return a function that stops it."""
        sender = Sender(Settings(**{"webhook_hosts": HOSTS, **settings}), self.db, lambda: None)
        loop = Loop("webhooks", sender.step, 0.02)
        sender.start()
        loop.start()

        def stop():
            loop.stop()
            sender.stop()

        self._stack.callback(stop)
        return stop

    def subscribe(self, url):
        return self.client.create_webhook(url, ["job.cancelled"])

    def cancel_job(self, **fields):
        return self.client.cancel(self.client.submit({"data": DATA, **fields}).id)

    def deliveries(self, webhook, **filters):
        return list(self.client.deliveries(webhook.id, **filters))

    def tried(self, webhook, times=1):
        """Wait until the webhook's newest delivery shows this many tries, and return it."""
        until(lambda: len(self.deliveries(webhook)[0].tries) >= times, f"{times} tries are shown")
        return self.deliveries(webhook)[0]

    def try_once(self, url, **settings):
        """Send one event to a new webhook, and return the try."""
        webhook = self.subscribe(url)
        self.cancel_job()
        self.start_sender(**settings)
        return self.tried(webhook).tries[0]

    def skip_waits(self):
        """End every pending delivery's backoff or lease."""
        with self.db.write() as session:
            pending = update(Delivery).where(Delivery.due_at.is_not(None))
            session.execute(pending.values(due_at=now(session)))


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """Stand in for DNS with a dict of functions, so that no test here can reach beyond loopback.

    A name that is not in the dict resolves to loopback.
    """
    lookups = {}

    def resolve(host):
        return list(map(ip_address, lookups.get(host.decode(), lambda: [LOOPBACK])()))

    monkeypatch.setattr(posting, "resolve", resolve)
    return lookups


@pytest.fixture
def rig(request, tmp_path):
    """A `Rig` on SQLite, or on the database that `on_both_databases` or `on_postgres` asks for."""
    settings = {"webhook_hosts": HOSTS}
    if getattr(request, "param", "sqlite") == "postgres":
        settings["database_url"] = request.getfixturevalue("postgres").new_database()
    with bare_api(tmp_path, **settings) as api, ExitStack() as stack:
        yield Rig(api, stack)


on_postgres = pytest.mark.parametrize("rig", ["postgres"], indirect=True)
on_both_databases = pytest.mark.parametrize(
    "rig", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True
)
