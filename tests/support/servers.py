"""Throw-away databases and object stores. The fixtures in `tests/conftest.py` share them."""

import base64
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path
from types import MappingProxyType

import psycopg
import pyarrow.fs
import pytest
import redis

from tests.support.waiting import until

LOOPBACK = "127.0.0.1"
S3_KEY, S3_SECRET = "test-key", "test-secret"
CLOUD_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR_HOST")
"""How the names start of the variables that would point a test at the machine's own accounts."""
SEAWEED_GRPC_OFFSET = 10_000
"""Each SeaweedFS component also listens for gRPC, on its own port plus this offset."""
TOOLS = Path(__file__).parents[2] / ".tools" / "bin"


def find_program(name, how_to_get):
    """Return the path of a program. If it is missing, skip the test, or fail it under CI=true.

    `how_to_get` is the install command to show in that message.
    """
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    # Search the project's own folders first, because PATH may hold a pyenv shim for a Python
    # version that is not active.
    path = os.pathsep.join(
        [str(Path(sys.executable).parent), str(TOOLS), os.environ["PATH"], *map(str, debian)]
    )
    if program_path := shutil.which(name, path=path):
        return program_path
    fail_or_skip = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return fail_or_skip(f"{name} is not installed. To get it: {how_to_get}")


def free_port():
    """Return a port that is free, as is the SeaweedFS gRPC port that goes with it.

    The port is below the range that the kernel gives to outgoing connections, so that no such
    connection takes it while a server is being restarted.
    """
    while True:
        port = 11_000 + secrets.randbelow(9_000)
        with suppress(OSError), ExitStack() as listeners:
            for needed_port in (port, port + SEAWEED_GRPC_OFFSET):
                listeners.enter_context(socket.create_server((LOOPBACK, needed_port)))
            return port


class Server:
    """A server process with a temporary folder and a free port, used as a context manager.

    `stop` and `start` simulate an outage, and keep the folder and the port. A subclass defines
    `command`, and a `ping` that raises until the server is ready.
    """

    stop_signal = signal.SIGKILL
    user = None
    own_environment = MappingProxyType({})
    """The variables that the server's process needs."""

    def __init__(self, host=LOOPBACK):
        self.host = host
        self.port = free_port()
        self.process = None
        self.folder = None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="boostyard-test-"))
        try:
            self.set_up()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def set_up(self):
        """Prepare the server once, before its first start."""

    def start(self):
        """Start the process, and wait until it answers."""
        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command(),
                stdout=output,
                stderr=output,
                cwd=self.folder,
                user=self.user,
                env={**os.environ, **self.own_environment},
            )

        def is_up():
            assert self.process.poll() is None, log.read_text()
            with suppress(OSError, psycopg.OperationalError, redis.RedisError):
                self.ping()
                return True

        until(is_up, f"{type(self).__name__} answers")

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()
            self.process = None


class Postgres(Server):
    """A PostgreSQL server that asks for no password."""

    # SIGQUIT is as abrupt as a crash, but unlike SIGKILL it also ends the server's child processes.
    stop_signal = signal.SIGQUIT
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL will not run as root.

    def set_up(self):
        initdb = Path(find_program("initdb", "apt-get install postgresql")).resolve()
        self._postgres = initdb.with_name("postgres")
        if self.user:
            shutil.chown(self.folder, self.user)
        command = [initdb, "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)
        with (self.folder / "data" / "pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet trust\n")

    def command(self):
        options = ["-c", "fsync=off", "-c", "max_connections=300"]
        return [
            self._postgres,
            "-D",
            "data",
            "-h",
            self.host,
            "-p",
            str(self.port),
            "-k",
            "",
            *options,
        ]

    def ping(self):
        psycopg.connect(self._url("postgres")).close()

    def new_database(self):
        """Create an empty database, and return its URL."""
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://test@{self.host}:{self.port}/{database}"


class Redis(Server):
    """A Redis server that saves nothing to disk, so it is empty after a restart."""

    @property
    def url(self):
        return f"redis://{self.host}:{self.port}/0"

    def command(self):
        program = find_program("redis-server", "apt-get install redis-server")
        options = ["--save", "", "--protected-mode", "no"]
        return [program, "--bind", self.host, "--port", str(self.port), *options]

    def ping(self):
        with redis.Redis(self.host, self.port, retry=None) as connection:
            connection.ping()


class ObjectStore(Server):
    """An object store with one `bucket`. `filesystem` is a pyarrow client for it.

    A subclass defines `environment`, the variables that point a process at the server, and `uri`,
    which returns the URI of a path that starts with the bucket's name.
    """

    bucket = "test"

    def write(self, path, content):
        """Store the bytes `content` at `path`, which starts with the bucket's name."""
        with self.filesystem.open_output_stream(path, compression=None) as stream:
            stream.write(content)


class S3(ObjectStore):
    """SeaweedFS as an S3 server."""

    own_environment = MappingProxyType(
        {"AWS_ACCESS_KEY_ID": S3_KEY, "AWS_SECRET_ACCESS_KEY": S3_SECRET}
    )

    def uri(self, path):
        return f"s3://{path}"

    def set_up(self):
        self._ports = {name: free_port() for name in ("master", "volume", "filer")}
        self.filesystem = pyarrow.fs.S3FileSystem(
            access_key=S3_KEY,
            secret_key=S3_SECRET,
            region="us-east-1",
            endpoint_override=self.environment["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
            allow_delayed_open=True,  # SeaweedFS can lose a multipart upload as it begins.
        )

    @property
    def environment(self):
        """The AWS_* variables that point a process at this server."""
        return {
            "AWS_ENDPOINT_URL": f"http://{self.host}:{self.port}",
            "AWS_ACCESS_KEY_ID": S3_KEY,
            "AWS_SECRET_ACCESS_KEY": S3_SECRET,
            "AWS_REGION": "us-east-1",
        }

    def command(self):
        return [
            find_program("weed", "micromamba create -p .tools -c conda-forge seaweedfs"),
            "server",
            f"-dir={self.folder}",
            f"-ip={self.host}",
            f"-ip.bind={self.host}",
            *(f"-{name}.port={port}" for name, port in self._ports.items()),
            "-master.telemetry=false",
            "-master.peers=none",
            "-master.volumeSizeLimitMB=256",
            "-volume.max=200",
            "-volume.preStopSeconds=0",
            "-s3",
            f"-s3.port={self.port}",
            "-s3.port.iceberg=0",
        ]

    def ping(self):
        socket.create_connection((self.host, self.port)).close()
        self.filesystem.create_dir(self.bucket)
        # Write 1 MiB, because a small object can be stored before the volume server is ready.
        self.write(f"{self.bucket}/ping", bytes(1 << 20))


class Gcs(ObjectStore):
    """gcp-storage-emulator, which asks for no credentials, and is empty after a restart."""

    # The emulator serves one connection at a time, so an open download would block every other
    # request. This program gives it a thread for each connection.
    PROGRAM = (
        "import http.server as http; http.HTTPServer = http.ThreadingHTTPServer; "
        "import sys, gcp_storage_emulator.__main__ as emulator; emulator.main(sys.argv[1:])"
    )

    def uri(self, path):
        return f"gs://{path}"

    def set_up(self):
        self.filesystem = pyarrow.fs.GcsFileSystem(
            anonymous=True,
            scheme="http",
            endpoint_override=f"{self.host}:{self.port}",
            retry_time_limit=timedelta(seconds=5),
        )

    @property
    def environment(self):
        return {"STORAGE_EMULATOR_HOST": f"http://{self.host}:{self.port}"}

    def command(self):
        address = ["--host", self.host, "--port", str(self.port)]
        options = ["--no-store-on-disk", "--default-bucket", self.bucket]
        return [sys.executable, "-c", self.PROGRAM, "start", *address, *options]

    def ping(self):
        socket.create_connection((self.host, self.port)).close()
        self.write(f"{self.bucket}/ping", b"ping")


class Azurite(ObjectStore):
    """Azure's emulator, with one `account`. Its `bucket` is a container, empty after a restart."""

    account = "lake"
    key = base64.b64encode(b"the test account's key").decode()
    own_environment = MappingProxyType({"AZURITE_ACCOUNTS": f"{account}:{key}"})

    def uri(self, path):
        container, slash, key = path.partition("/")
        return f"abfss://{container}@{self.account}.dfs.core.windows.net{slash}{key}"

    def set_up(self):
        self.filesystem = pyarrow.fs.AzureFileSystem(
            self.account,
            account_key=self.key,
            blob_storage_authority=f"{self.host}:{self.port}",
            dfs_storage_authority=f"{self.host}:{self.port}",
            blob_storage_scheme="http",
            dfs_storage_scheme="http",
        )

    @property
    def environment(self):
        endpoint = f"http://{self.host}:{self.port}/{self.account}"
        parts = f"AccountName={self.account};AccountKey={self.key};BlobEndpoint={endpoint}"
        return {"AZURE_STORAGE_CONNECTION_STRING": parts}

    def command(self):
        return [
            find_program("azurite-blob", "npm install --global --prefix .tools azurite@3.35.0"),
            *("--blobHost", self.host, "--blobPort", str(self.port)),
            "--disableTelemetry",
            "--inMemoryPersistence",
            "--silent",
            "--skipApiVersionCheck",  # pyarrow asks for a newer version than Azurite knows.
        ]

    def ping(self):
        socket.create_connection((self.host, self.port)).close()
        self.filesystem.create_dir(self.bucket)
