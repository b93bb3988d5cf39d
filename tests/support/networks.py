"""Simulated hosts: network namespaces, joined to this machine by a bridge with no route out."""

import os
import secrets
import shutil
import subprocess

import pytest


def ip(*arguments):
    """Run the `ip` command, and raise if it fails."""
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


class Network:
    """A private subnet, used as a context manager. Skips the test if it cannot be created.

    `address` is this machine's address on the subnet. Bind a server to it so that hosts can reach
    the server.
    """

    def __init__(self):
        self._name = f"by{secrets.token_hex(3)}"
        self._subnet = f"198.18.{secrets.randbelow(250)}"  # Set aside for tests by RFC 2544.
        self.address = f"{self._subnet}.1"
        self._hosts = []

    def __enter__(self):
        if os.geteuid() != 0 or not shutil.which("ip"):
            pytest.skip("Network namespaces need root, and `ip` (apt-get install iproute2)")
        try:
            ip("link", "add", self._name, "type", "bridge")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"This machine allows no network namespaces: {error.stderr.decode()}")
        ip("address", "add", f"{self.address}/24", "dev", self._name)
        ip("link", "set", self._name, "up")
        return self

    def __exit__(self, *_):
        for host in self._hosts:
            ip("link", "delete", host.name)
            ip("netns", "delete", host.name)
        ip("link", "delete", self._name)

    def add_host(self):
        """Create a network namespace with its own address on the subnet, and return its `Host`."""
        number = len(self._hosts) + 2
        host = Host(f"{self._name}-{number}", f"{self._subnet}.{number}", self._name)
        ip("netns", "add", host.name)
        ip("link", "add", host.name, "type", "veth", "peer", "name", "eth0", "netns", host.name)
        self._hosts.append(host)
        ip("link", "set", host.name, "master", self._name, "up")
        ip("-n", host.name, "address", "add", f"{host.address}/24", "dev", "eth0")
        for interface in ("lo", "eth0"):
            ip("-n", host.name, "link", "set", interface, "up")
        return host


class Host:
    """One network namespace. Put `prefix` before a command to run the command on this host."""

    def __init__(self, name, address, bridge):
        self.name, self.address, self.bridge = name, address, bridge
        self.prefix = ["ip", "netns", "exec", name]

    def cut_off(self):
        """Partition the host from the network: its packets are dropped, with no error to anyone."""
        ip("link", "set", self.name, "nomaster")

    def reconnect(self):
        """Undo `cut_off`."""
        ip("link", "set", self.name, "master", self.bridge)
