"""A streaming PostgreSQL standby, for failovers that lose the primary's latest commits."""

import shutil
import subprocess
from pathlib import Path

import psycopg

from tests.support.servers import Postgres, find_program
from tests.support.waiting import until


class Standby(Postgres):
    """A read-only copy of `primary`, a running `Postgres`, that follows it asynchronously.

    It copies every database, so give it a primary of its own and not the shared one. Once promoted,
    it can be the primary of another `Standby`.
    """

    def __init__(self, primary):
        super().__init__()
        self.primary = primary

    def set_up(self):
        initdb = Path(find_program("initdb", "apt-get install postgresql")).resolve()
        self._postgres = initdb.with_name("postgres")
        if self.user:
            shutil.chown(self.folder, self.user)
        # The primary would otherwise recycle WAL that a standby still needs after a pause.
        _set(self.primary, "wal_keep_size", "1GB")
        source = ["-h", self.primary.host, "-p", str(self.primary.port), "-U", "test"]
        options = ["-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        command = [initdb.with_name("pg_basebackup"), *source, *options]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)

    def url_for(self, url):
        """Return `url`, which names a database on the primary, with this server in its place."""
        return self._url(url.rpartition("/")[2])

    def catch_up(self):
        """Wait until this server shows everything that the primary has committed so far."""
        position = _ask(self.primary, "SELECT pg_current_wal_flush_lsn()")
        replayed = f"SELECT pg_last_wal_replay_lsn() >= '{position}'"
        until(lambda: _ask(self, replayed), "the standby has caught up")

    def hold_behind(self):
        """Catch up, then stop receiving, so that `promote` loses the primary's later commits."""
        self.catch_up()
        # Pausing the replay would lose nothing, because promotion replays all that was received.
        _set(self, "primary_conninfo", "")
        receivers = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'walreceiver'"
        until(lambda: _ask(self, receivers) == 0, "the standby has stopped receiving")

    def promote(self):
        """Make this server a primary, and wait until it accepts writes."""
        assert _ask(self, "SELECT pg_promote()")


def _ask(server, query):
    """Return the single value that `query` gives on `server`."""
    with psycopg.connect(server._url("postgres"), autocommit=True) as connection:
        return connection.execute(query).fetchone()[0]


def _set(server, setting, value):
    with psycopg.connect(server._url("postgres"), autocommit=True) as connection:
        connection.execute(f"ALTER SYSTEM SET {setting} = '{value}'")
        connection.execute("SELECT pg_reload_conf()")
