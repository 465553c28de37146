"""A PostgreSQL and a Kafka of a drill's own, which it may harm. They are a local stack in a temporary folder."""

import os
import random
import shlex
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal

import psutil
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from drills.drill import Drill, Failed
from drills.processes import Process
from drills.proxy import LOOPBACK
from pipeline.plumbing.services import BROKERS, DATABASE_URL, KAFKA_CONFIG, Services

Name = Literal["postgresql", "kafka"]


class Servers:
    """Write any settings with `listen` or into `home`, then call `start`."""

    def __init__(self, drill: Drill) -> None:
        self._drill = drill
        self.home = Path(tempfile.mkdtemp(prefix="amends-drill-"))
        self.once_down = ExitStack()  # unwound at the end, before the home goes
        self._status: dict[str, Any] = {}
        self._lock = threading.RLock()
        drill.at_end.callback(self.remove)

    def listen(self, protocol: str, port: int, advertised_port: int, *settings: str) -> None:
        """Give the broker one more listener. `settings` are its own, without their prefix."""
        lines = [
            f"listeners=${{listeners}},EXTRA://{LOOPBACK}:{port}",
            f"advertised.listeners=${{advertised.listeners}},EXTRA://{LOOPBACK}:{advertised_port}",
            f"listener.security.protocol.map=${{listener.security.protocol.map}},EXTRA:{protocol}",
            *(f"listener.name.extra.{setting}" for setting in settings),
        ]
        (self.home / "kafka.extra.properties").write_text("\n".join(lines) + "\n", encoding="utf-8")

    def start(self) -> Services:
        self.up()
        lines = self._local("env").output().splitlines()
        for printed in self._drill.folder.glob("*-local.out"):
            printed.unlink()  # the password stays out of the evidence
        found = dict(shlex.split(line)[1].split("=", 1) for line in lines)
        return Services(found[DATABASE_URL], found[BROKERS], found[KAFKA_CONFIG])

    def up(self) -> None:
        """Start whichever server isn't running."""
        with self._lock:
            self._status = self._local("up").json()

    def data(self, name: Name) -> Path:
        return Path(self._status[name]["data"])

    def run_client(self, name: str, services: Services, *arguments: str) -> None:
        """Run one of PostgreSQL's programs from beside the server's, since another version may refuse it."""
        login = conninfo_to_dict(services.database_url)
        environment = {**os.environ, "PGPASSWORD": str(login.pop("password"))}  # anyone can read the arguments
        command = Path(self._status["postgresql"]["program"]).with_name(name), "--dbname", make_conninfo("", **login)
        done = subprocess.run([*command, *arguments], env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise Failed(f"{name} failed: {done.stderr[-1000:]}")

    def crash(self, name: Name, while_down: Callable[[], object] = lambda: None) -> bool:
        """SIGKILL a server and its children, then start it again. True if it is another process now."""
        with self._lock:
            server = psutil.Process(self._status[name]["pid"])
            for process in [*server.children(), server][::-1]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            while_down()
            self.up()
            return bool(self._status[name]["pid"] != server.pid)

    def _local(self, command: str) -> Process:
        drill = self._drill
        return drill.finish(drill.start("local", command, environment={"AMENDS_HOME": str(self.home)}))

    def remove(self) -> None:
        """Stop both servers and delete their data."""
        if not self.home.exists():
            return
        with self._drill.clearing(f"the servers in {self.home}"):
            self._local("down")
            for log in self.home.glob("*.log"):
                shutil.copy(log, self._drill.folder)
            self.once_down.close()
            shutil.rmtree(self.home)


def spare_port() -> int:
    """Below the range of outgoing connections, which would take the port of a server while it is down."""
    for port in random.SystemRandom().sample(range(10_000, 20_000), 1000):
        with suppress(OSError), socket.create_server((LOOPBACK, port)):
            return port
    raise Failed("No port is free between 10000 and 20000.")


def program(name: str) -> str:
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if found is None:
        raise Failed(f"This drill needs {name}. Install it, or put it on the PATH.")
    return found
