"""Building images and running containers, with Docker or with buildah.

Both engines have the same methods, and are context managers that remove their containers on exit.
A container runs as it would in a restricted pod: as the image's user, with its own network address,
with the entry point as process 1, and with a root file system that is read-only apart from
`WRITABLE` and /dev/shm. `host_address` is where a container can reach this machine's servers.
"""

import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.deployment.images import stand_in
from tests.support.networks import Network
from tests.support.servers import find_program

ROOT = Path(__file__).parents[3]
PUBLISHED_BASE = re.search(r"ARG BASE_IMAGE=(\S+)", (ROOT / "Dockerfile").read_text())[1]
WRITABLE = ("/var/lib/boostyard", "/tmp")


def output_of(*command):
    """Run a command that must succeed, and return what it printed."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def assignments(variables):
    return [f"{name}={value}" for name, value in variables.items()]


def find_engine():
    """Return Docker if this machine has an engine for it, and otherwise buildah."""
    has_engine = "DOCKER_HOST" in os.environ or Path("/var/run/docker.sock").is_socket()
    return Docker() if has_engine else Buildah()


class Docker(ExitStack):
    """A Docker engine on this machine, which must run Linux."""

    base = PUBLISHED_BASE

    def __enter__(self):
        (bridge,) = json.loads(output_of("docker", "network", "inspect", "bridge"))
        self.host_address = bridge["IPAM"]["Config"][0]["Gateway"]
        return self

    def build(self, tag, context, *options):
        output_of("docker", "build", "--tag", tag, *options, context)

    def config(self, image):
        """Return the image's `User`, `Entrypoint`, `Healthcheck` and so on."""
        return json.loads(output_of("docker", "image", "inspect", image))[0]["Config"]

    def layers(self, image):
        return json.loads(output_of("docker", "image", "inspect", image))[0]["RootFS"]["Layers"]

    def size(self, image):
        return output_of("docker", "images", "--format", "{{.Size}}", image)

    def create(self, image, variables, arguments=(), entrypoint=None):
        """Create a container. `arguments` replace the image's command."""
        name = f"boostyard-test-{secrets.token_hex(4)}"
        options = [
            *("--name", name, "--read-only", "--cap-drop", "ALL"),
            *(f"--volume={folder}" for folder in WRITABLE),
            *(f"--env={each}" for each in assignments(variables)),
            *([f"--entrypoint={entrypoint}"] if entrypoint else []),
        ]
        output_of("docker", "create", *options, image, *arguments)
        self.callback(output_of, "docker", "rm", "--force", "--volumes", name)
        return DockerContainer(name)


class DockerContainer:
    """`command` runs the container until it exits, and has the container's exit status.

    Once the container runs, its `address` is known, and `exec_prefix` runs a command inside it.
    """

    def __init__(self, name):
        self._name = name
        self.command = ["docker", "start", "--attach", name]
        self.exec_prefix = ["docker", "exec", name]

    @property
    def address(self):
        (details,) = json.loads(output_of("docker", "container", "inspect", self._name))
        return details["NetworkSettings"]["Networks"]["bridge"]["IPAddress"]

    def terminate(self):
        """Send SIGTERM to the container's process 1, and to no other."""
        output_of("docker", "kill", "--signal", "TERM", self._name)


class Buildah(ExitStack):
    """buildah, run as root. Its store keeps the base and the layers for the next run."""

    def __enter__(self):
        find_program("buildah", "apt-get install buildah")
        with ExitStack() as stack:
            self._network = stack.enter_context(Network())
            self.host_address = self._network.address
            self._pip_mounts = pip_mounts(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            self.base = PUBLISHED_BASE if self._has(PUBLISHED_BASE) else self._stand_in()
            self.push(stack.pop_all())
        return self

    def _has(self, image):
        command = ["buildah", "inspect", "--type", "image", image]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0

    def _stand_in(self):
        image = f"localhost/stand-in-for-{PUBLISHED_BASE}"
        if not self._has(image):
            with ExitStack() as stack:
                name = output_of("buildah", "from", "scratch")
                stack.callback(output_of, "buildah", "rm", name)
                stand_in.fill(output_of("buildah", "mount", name), PUBLISHED_BASE)
                path = "PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"
                output_of("buildah", "config", "--env", path, "--env", "LANG=C.UTF-8", name)
                output_of("buildah", "commit", "--format", "docker", name, image)
        return image

    def build(self, tag, context, *options):
        # Only Docker's format has a HEALTHCHECK. Isolation by chroot needs no container runtime.
        fixed = ["--format", "docker", "--isolation", "chroot", "--layers", "--pull-never"]
        output_of("buildah", "build", *fixed, *self._pip_mounts, "--tag", tag, *options, context)

    def _inspect(self, image):
        return json.loads(output_of("buildah", "inspect", "--type", "image", image))["Docker"]

    def config(self, image):
        return self._inspect(image)["config"]

    def layers(self, image):
        return self._inspect(image)["rootfs"]["diff_ids"]

    def size(self, image):
        return output_of("buildah", "images", "--format", "{{.Size}}", image)

    def create(self, image, variables, arguments=(), entrypoint=None):
        config = self.config(image)
        name = output_of("buildah", "from", "--pull-never", image)
        self.callback(output_of, "buildah", "rm", name)
        root = Path(output_of("buildah", "mount", name))
        if entrypoint:
            command = [entrypoint, *arguments]
        else:
            command = [*config["Entrypoint"], *(arguments or config["Cmd"])]
        return UnsharedContainer(root, config, variables, command, self._network.add_host())


def pip_mounts(folder):
    """Return the options that lend a build this machine's package index and its certificates."""
    listed = output_of(sys.executable, "-m", "pip", "config", "list")
    # pip lists the variables first, and they override its files.
    settings = dict(reversed(re.findall(r"^\S+\.(index-url|cert)='(.*)'$", listed, re.MULTILINE)))
    mounts = [f"--volume={folder}/pip.conf:/etc/pip.conf:ro"]
    if "cert" in settings:
        mounts.append(f"--volume={settings['cert']}:/etc/pip.crt:ro")
        settings["cert"] = "/etc/pip.crt"
    (folder / "pip.conf").write_text("\n".join(["[global]", *assignments(settings)]))
    return mounts


class UnsharedContainer:
    """Like `DockerContainer`, for an image's files that buildah has mounted at `root`.

    It runs under unshare, because `buildah run` cannot make the root read-only, and without a
    container runtime gives the entry point no process namespace.
    """

    MOUNTS = f"""
        mount --bind "$0" "$0" && cd "$0"
        for folder in {" ".join(WRITABLE)}; do mount --bind ".$folder" ".$folder"; done
        mount -t sysfs -o ro sysfs sys
        mount -t tmpfs -o mode=755 tmpfs dev
        cp --archive /dev/null /dev/zero /dev/random /dev/urandom dev
        mkdir dev/shm && mount -t tmpfs -o size=64m tmpfs dev/shm
        mount -o remount,bind,ro "$0"
        exec "$@"
    """

    def __init__(self, root, config, variables, command, host):
        self._root, self.address = root, host.address
        (root / "etc/hosts").write_text(f"127.0.0.1 localhost\n{host.address} {os.uname()[1]}\n")
        accounts = [line.split(":") for line in (root / "etc/passwd").read_text().splitlines()]
        _, _, uid, gid, _, home, _ = next(each for each in accounts if each[2] == config["User"])
        self._user = ["--setuid", uid, "--setgid", gid]
        self._env = ["env", "-i", f"HOME={home}", *config["Env"], *assignments(variables)]
        self.command = [
            *(*host.prefix, "unshare", "--mount", "sh", "-ec", self.MOUNTS, root, *self._env),
            *("unshare", "--pid", "--fork", "--mount-proc", "--root", root, *self._user),
            *("--wd", config["WorkingDir"], *command),
        ]

    def _first_process(self):
        (unshare,) = [
            each
            for each in psutil.Process().children()
            if each.name() == "unshare" and str(self._root) in each.cmdline()
        ]
        return unshare.children()[0]

    @property
    def exec_prefix(self):
        target = ["--target", str(self._first_process().pid)]
        return [*self._env, "nsenter", *target, "--all", "--root", "--wd", *self._user]

    def terminate(self):
        self._first_process().terminate()
