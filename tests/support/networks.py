"""Network namespaces as hosts, joined to this one by a private bridge with no way out."""

import os
import secrets
import shutil
import subprocess

import pytest


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


class Network:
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
    def __init__(self, name, address, bridge):
        self.name, self.address, self.bridge = name, address, bridge
        self.prefix = ["ip", "netns", "exec", name]

    def cut_off(self):
        """Its packets vanish, and neither side is told."""
        ip("link", "set", self.name, "nomaster")

    def reconnect(self):
        ip("link", "set", self.name, "master", self.bridge)
