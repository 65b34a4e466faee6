"""Nodes in processes of their own, on a DDS domain that nothing else uses."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sceneflow_perception.errors import SceneFlowError

_DOMAINS = range(1, 101)  # higher ones reach into Linux's ephemeral ports
_PATIENCE_S = 300.0
_EXIT_S = 30.0


@contextmanager
def private_domain() -> Iterator[int]:
    """Keep the ROS contexts and child processes started within on this machine, and away from a robot's nodes."""
    before = dict(os.environ)
    with _reserved_domain() as domain:
        for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):
            os.environ.pop(name, None)
        os.environ.update(ROS_DOMAIN_ID=str(domain), ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST")
        if os.environ.get("ROS_DISTRO") == "humble":
            os.environ["ROS_LOCALHOST_ONLY"] = "1"
        try:
            yield domain
        finally:
            os.environ.clear()
            os.environ.update(before)


@contextmanager
def _reserved_domain() -> Iterator[int]:
    """A domain whose first participant's port is free. Holding a port that DDS skips keeps other runs off it."""
    for domain in random.SystemRandom().sample(_DOMAINS, len(_DOMAINS)):
        first_port = 7400 + 250 * domain  # RTPS: multicast at +0 and +1, participants from +10
        with socket.socket(type=socket.SOCK_DGRAM) as token:
            try:
                token.bind(("127.0.0.1", first_port + 9))
                with socket.socket(type=socket.SOCK_DGRAM) as probe:
                    probe.bind(("127.0.0.1", first_port + 10))
            except OSError:
                continue
            yield domain
            return
    raise SceneFlowError("every ROS domain on this machine is in use; stop some nodes")


class NodeProcess:
    """A command that runs until the end of a `with` block, and is then stopped as by Ctrl-C."""

    def __init__(self, command: Sequence[str | Path]) -> None:
        self._scratch = TemporaryDirectory(prefix="sceneflow-")
        self._log_file = Path(self._scratch.name) / "log"
        self._last_log: str | None = None
        with self._log_file.open("wb") as output:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    @classmethod
    def flow_node(cls, mode: str, parameters: Mapping[str, Any], *ros_arguments: str) -> "NodeProcess":
        command = [sys.executable, "-m", "sceneflow_perception", "node", mode, "--ros-args", *ros_arguments]
        for name, value in parameters.items():
            if value is not None:  # JSON is YAML, and its quotes keep a text from being read as a number
                command += ["-p", f"{name}:={json.dumps(value, default=str, ensure_ascii=False)}"]
        return cls(command)

    @property
    def log(self) -> str:
        return self._log_file.read_text(errors="replace") if self._last_log is None else self._last_log

    def check(self) -> None:
        if (code := self.process.poll()) is not None:
            raise SceneFlowError(f"the node ended with code {code}: {self._last_line()}")

    def wait_until(self, condition: Callable[[], object], purpose: str, timeout: float = _PATIENCE_S) -> None:
        deadline = time.monotonic() + timeout
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise SceneFlowError(f"waited {timeout:.0f} s for the node {purpose}; it said: {self._last_line()}")
            time.sleep(0.02)

    def stop(self) -> int:
        """Returns the exit code."""
        self.process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_S)
        self.process.kill()
        return self.process.wait()

    def __enter__(self) -> "NodeProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._last_log = self.log
        self._scratch.cleanup()

    def _last_line(self) -> str:
        return self.log.strip().rpartition("\n")[2]
