"""A stand-in for a scheduler and a kubelet, which runs a namespace's pods as local processes.

A pod's arguments, variables, volumes, user, probes and preStop hook all come from its spec. In
place of its image it gets this installation, read-only, so it can write only to its volumes. It has
a loopback address of its own. No limit is enforced, and a pod that asks for a GPU stays pending.
"""

import itertools
import os
import re
import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.support.clusters import CLUSTER_ID_VARIABLE, Cluster
from tests.support.waiting import until

IMAGE = ("/bin", "/etc", "/lib", "/lib64", "/usr", sys.base_prefix, sys.prefix)
SOURCE = Path(__file__).parents[2]
UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30}
POLL_SECONDS = 0.25


class Kubelet(Cluster):
    """Runs pods while it is entered. `processes` and `log` know each pod by its name."""

    def __init__(self, folder, namespace):
        if os.geteuid() != 0:
            pytest.skip("A pod's mounts and user need root")
        super().__init__(folder)
        self._namespace = namespace
        kept = (CLUSTER_ID_VARIABLE, "AWS_EC2_METADATA_DISABLED", "PYTHONPATH")
        self.environment = {name: value for name, value in self.environment.items() if name in kept}
        self.environment |= {
            "HOME": "/home/boostyard",
            "PATH": f"{sys.prefix}/bin:/usr/sbin:/usr/bin:/bin",
            "KUBERNETES_SERVICE_HOST": namespace.server.host,
            "KUBERNETES_SERVICE_PORT": str(namespace.server.port),
        }
        self._stopping = threading.Event()
        self._threads = ThreadPoolExecutor(max_workers=64)
        self._tasks = {}

    def start(self):
        self._tasks[None] = self._threads.submit(self._schedule)

    def __exit__(self, *error):
        self._stopping.set()
        self._threads.shutdown()
        super().__exit__(*error)
        self._raise_failures()

    def ready_pods(self, selector, count):
        """Wait until `count` pods match the selector and all are ready. Return them by name."""

        def are_ready():
            self._raise_failures()
            pods = self._namespace.pods(selector)
            ready = [
                pod
                for pod in pods.values()
                if _is_ready(pod) and "deletionTimestamp" not in pod["metadata"]
            ]
            return len(pods) == len(ready) == count and pods

        return until(are_ready, f"{count} pods of {selector} are ready", timeout=180)

    def _raise_failures(self):
        for task in list(self._tasks.values()):
            if task.done():
                task.result()

    def _schedule(self):
        addresses = (f"127.0.1.{number}" for number in itertools.count(1))
        while not self._stopping.wait(POLL_SECONDS):
            for name, pod in self._namespace.pods().items():
                limits = pod["spec"]["containers"][0]["resources"]["limits"]
                if name not in self._tasks and "nvidia.com/gpu" not in limits:
                    self._tasks[name] = self._threads.submit(self._run, name, pod, next(addresses))

    def _run(self, name, pod, address):
        """Take one pod from its binding to a node until it has exited or been deleted."""
        binding = {"metadata": {"name": name}, "target": {"name": "node"}}
        if not self._namespace.call("POST", f"pods/{name}/binding", binding).is_success:
            return  # The pod was deleted first.
        pod["status"]["podIP"] = address
        container = _Container(pod, self._namespace, self.folder / name, self.environment)
        process = self.spawn_command(name, container.command, container.environment)
        self._set_status(name, phase="Running", podIP=address)
        is_ready = is_deleted = False
        while process.poll() is None:
            if self._stopping.wait(POLL_SECONDS):
                return
            metadata = self._namespace.call("GET", f"pods/{name}").json()["metadata"]
            if is_deleted := "deletionTimestamp" in metadata:
                container.run_pre_stop_hook()
                process.terminate()
                process.wait(pod["spec"]["terminationGracePeriodSeconds"])
            elif not is_ready and (is_ready := container.passes_probes()):
                self._set_status(name, conditions=[{"type": "Ready", "status": "True"}])
        assert is_deleted or pod["spec"]["restartPolicy"] == "Never", self.log(name)
        phase = "Failed" if process.returncode else "Succeeded"
        self._set_status(name, phase=phase, conditions=[{"type": "Ready", "status": "False"}])
        if is_deleted:
            self._namespace.call("DELETE", f"pods/{name}", {"gracePeriodSeconds": 0})

    def _set_status(self, name, **status):
        self._namespace.call("PATCH", f"pods/{name}/status", {"status": status}).raise_for_status()


def _is_ready(pod):
    conditions = pod["status"].get("conditions", [])
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


class _Container:
    """A pod's only container: its `command` and `environment`, its probes and its hook."""

    def __init__(self, pod, namespace, folder, node_environment):
        self._pod, self._namespace = pod, namespace
        (self._spec,) = pod["spec"]["containers"]
        self.environment = dict(node_environment)
        for source in self._spec.get("envFrom", []):
            self.environment |= namespace.secret(source["secretRef"]["name"])
        for variable in self._spec["env"]:
            self.environment[variable["name"]] = self._value_of(variable)
        self._prefix = self._file_system(folder)
        self.command = [*self._prefix, "boostyard", *map(self._expand, self._spec["args"])]

    def passes_probes(self):
        probes = [self._spec.get(f"{kind}Probe") for kind in ("startup", "liveness", "readiness")]
        return all(probe and self._succeeds(probe) for probe in probes)

    def run_pre_stop_hook(self):
        if "lifecycle" in self._spec:
            assert self._succeeds(self._spec["lifecycle"]["preStop"])

    def _succeeds(self, action):
        if "exec" in action:
            command = [*self._prefix, *map(self._expand, action["exec"]["command"])]
            options = {"env": self.environment, "capture_output": True}
            return subprocess.run(command, check=False, **options).returncode == 0
        ports = {port["name"]: port["containerPort"] for port in self._spec["ports"]}
        request, address = action["httpGet"], self._pod["status"]["podIP"]
        with suppress(httpx.TransportError):
            url = f"http://{address}:{ports[request['port']]}{request['path']}"
            return httpx.get(url, timeout=action["timeoutSeconds"], trust_env=False).is_success
        return False

    def _expand(self, text):
        """Replace each `$(NAME)` with that variable's value, and each `$$` with `$`."""
        return re.sub(
            r"\$\$|\$\((\w+)\)", lambda found: self.environment[found[1]] if found[1] else "$", text
        )

    def _value_of(self, variable):
        match variable.get("valueFrom"):
            case None:
                return self._expand(variable.get("value", ""))
            case {"secretKeyRef": {"name": name, "key": key}}:
                return self._namespace.secret(name)[key]
            case {"fieldRef": {"fieldPath": path}}:
                section, field = path.split(".")
                return self._pod[section][field]
            case {"resourceFieldRef": {"resource": path, "divisor": "1"}}:
                section, resource = path.split(".")
                quantity = self._spec["resources"][section][resource]
                number, unit = re.fullmatch(r"(\d+)(\w*)", quantity).groups()
                return str(int(number) * UNITS[unit])
        raise NotImplementedError(variable)

    def _file_system(self, folder):
        """Create the volumes, and return a prefix that runs a command in the container's root."""
        root, spec = folder / "root", self._pod["spec"]
        root.mkdir(parents=True)
        user, group = (spec["securityContext"][field] for field in ("runAsUser", "runAsGroup"))
        for volume in spec["volumes"]:
            (path := folder / "volumes" / volume["name"]).mkdir(parents=True)
            if "projected" in volume:
                self._namespace.write_service_account(spec["serviceAccountName"], path)
            else:
                assert "emptyDir" in volume
                os.chown(path, user, group)
        mounts = [("rbind", path, path) for path in ("/dev", "/proc", "/sys")]
        for mount in self._spec["volumeMounts"]:
            mounts.append(("bind", folder / "volumes" / mount["name"], mount["mountPath"]))
        # These come last, because the source may be in a folder that a volume covers, such as /tmp.
        mounts += [("bind,ro", path, path) for path in (*IMAGE, SOURCE) if Path(path).exists()]
        steps = [
            ["mount", "-o", f"{options},X-mount.mkdir", str(source), f"{root}{target}"]
            for options, source, target in mounts
        ]
        enter = shlex.join(["exec", "chroot", f"--userspec={user}:{group}", str(root)])
        script = " && ".join([*map(shlex.join, steps), f'{enter} "$@"'])
        return ["unshare", "--mount", "sh", "-c", script, "sh"]
