"""One run of a drill: its evidence, its processes, what it has checked, and clearing up after it."""

import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib.metadata import version
from itertools import count
from typing import Any, Literal, TypeVar

import msgspec

from drills.processes import Process
from pipeline.plumbing import artifacts
from pipeline.plumbing.patience import Patience
from pipeline.plumbing.services import Services
from schemas.errors import AmendsError

T = TypeVar("T")


class Failed(AmendsError):
    """The product didn't do what the drill expects, or the drill's fault didn't land."""


class Check(msgspec.Struct, frozen=True):
    claim: str
    held: bool
    observed: Any = None


class Result(msgspec.Struct, kw_only=True):
    format: Literal[1] = 1
    drill: str
    status: Literal["PASS", "FAIL"] = "FAIL"
    problem: str | None = None
    evidence: str
    version: str
    seconds: float = 0
    facts: dict[str, Any] = {}
    left_behind: list[str] = []
    checks: list[Check] = []


class Drill:
    def __init__(
        self, name: str, services: Callable[[], Services], timeout_s: float | None, say: Callable[[str], None]
    ) -> None:
        self.folder = artifacts.fresh_folder("operations", name)
        self.result = Result(drill=name, evidence=str(self.folder), version=version("amends"))
        self.facts = self.result.facts
        self.say = say
        self.timeout_s = timeout_s
        self._time_limit = None if timeout_s is None else Patience(timeout_s)
        self.at_end = ExitStack()  # unwound once every process has been joined
        self._find_services = services
        self._numbers = count(1)
        self._processes: list[Process] = []

    @cached_property
    def services(self) -> Services:
        """The user's. A drill that harms servers starts its own, and never asks for these."""
        return self._find_services()

    def perform(self, steps: Callable[["Drill"], None]) -> Result:
        started, result = time.monotonic(), self.result
        earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with self.at_end:
                self.at_end.callback(self._join)  # what clearing up starts
                try:
                    steps(self)
                finally:
                    self._time_limit = None  # clearing up takes as long as it takes
                    self._join()
            result.status = "PASS"
        except (AmendsError, OSError) as error:
            result.problem = str(error)
        except KeyboardInterrupt:
            result.problem = "The drill was interrupted."
        finally:
            signal.signal(signal.SIGTERM, earlier)
            result.seconds = round(time.monotonic() - started, 1)
            self.keep("report.json", result)
        return result

    def check(self, claim: str, held: bool, observed: object = None) -> None:
        """Put a claim on record. One that doesn't hold ends the drill."""
        self.result.checks.append(Check(claim, held, observed))
        if not held:
            raise Failed(f"Not so: {claim}." + ("" if observed is None else f" Observed: {str(observed)[:2000]}"))
        self.say(f"ok: {claim}")

    def expect(self, claim: str, observed: object, expected: object) -> None:
        held = observed == expected
        self.check(claim, held, observed if held else {"observed": observed, "expected": expected})

    def until(self, condition: Callable[[], T | None], waiting_for: str) -> T:
        """The first true value of `condition()`."""
        patience = self._time_limit or Patience()
        while not (value := condition()):
            patience.pause(None, waiting_for, f"The logs are in {self.folder}.")
        return value

    def keep(self, name: str, document: object) -> None:
        """Save a JSON file among the evidence."""
        artifacts.keep(self.folder / name, document)

    def start(self, *arguments: object, environment: Mapping[str, str]) -> Process:
        """Start `amendsctl`. It is stopped and joined at the end at the latest."""
        stem = self.folder / f"{next(self._numbers):03}-{arguments[0]}"
        own = {artifacts.ARTIFACTS: str(self.folder), **environment}
        process = Process(list(map(str, arguments)), own, stem)
        self._processes.append(process)
        return process

    def finish(self, process: Process, code: int | None = 0) -> Process:
        """Join a command that ends by itself. `code=None` takes any exit code."""
        while self._time_limit and process.poll() is None:
            self._time_limit.pause(None, f"`{process.command}`", f"The logs are in {self.folder}.")
        if process.wait() != code and code is not None:
            cause = process.log().strip()[-1000:]
            raise Failed(f"`{process.command}` exited with {process.returncode}, not {code}. {cause}")
        return process

    @contextmanager
    def clearing(self, what: str) -> Iterator[None]:
        """What can't be removed is named in the result, and doesn't keep the rest from going."""
        try:
            yield
        except AmendsError as error:
            self.result.left_behind.append(f"{what}: {error}")

    def _join(self) -> None:
        for process in self._processes:
            process.ask_to_stop()
        for process in self._processes:
            process.stop()
