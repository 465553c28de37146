"""A loopback TCP proxy that loses things on purpose, in front of PostgreSQL or a Kafka listener.

It reads where each request begins and ends, so the traffic must not be encrypted.
"""

import enum
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

from psycopg.conninfo import conninfo_to_dict, make_conninfo

LOOPBACK = "127.0.0.1"

_CHUNK_BYTES = 256 * 1024
_GREETING_BYTES = 512
_COMMIT = b"Q\0\0\0\x0bCOMMIT\0"
_PRODUCE, _END_TRANSACTION = (0).to_bytes(2), (26).to_bytes(2)


class Protocol(enum.Enum):
    POSTGRESQL = enum.auto()
    KAFKA = enum.auto()


class Harm(enum.Enum):
    """What becomes of a request that springs a trap."""

    LOSE_REQUEST = enum.auto()  # the server never gets it
    LOSE_REPLY = enum.auto()  # the server carries it out, and the client never hears
    HALVE_REPLY = enum.auto()  # the client gets the first half of the reply
    NONE = enum.auto()  # it passes, once the trap's `then` has returned


Matcher = Callable[["Link", bytes], bool]


def any_request(link: "Link", request: bytes) -> bool:
    return True


def containing(text: bytes) -> Matcher:
    return lambda link, request: text in request


def commit(after: bytes = b"") -> Matcher:
    """A PostgreSQL COMMIT, on a connection that has sent the text `after` since the trap was set."""
    seen: set[Link] = set()

    def matches(link: Link, request: bytes) -> bool:
        if after in request:
            seen.add(link)
        return link in seen and request == _COMMIT

    return matches


def inside_transaction(round_trips: int) -> Matcher:
    """That many round trips into a PostgreSQL transaction, at whose BEGIN the count is 0."""
    counts: dict[Link, int] = {}

    def matches(link: Link, request: bytes) -> bool:
        if request == _COMMIT:
            counts.pop(link, None)
        elif request[5:10].upper() == b"BEGIN":
            counts[link] = 0
        elif link in counts and request[:1] in b"QS":
            counts[link] += 1
        return counts.get(link) == round_trips

    return matches


def sent_by(client: bytes, matches: Matcher) -> Matcher:
    return lambda link, request: client in link.greeting and matches(link, request)


def produce(link: "Link", request: bytes) -> bool:
    return request[4:6] == _PRODUCE


def end_transaction(link: "Link", request: bytes) -> bool:
    """A Kafka producer's commit or abort."""
    return request[4:6] == _END_TRANSACTION


class Trap:
    """Springs once. Afterwards the connection is cut or, if `silent`, stays open and passes nothing either way."""

    def __init__(self, matches: Matcher, harm: Harm, silent: bool, then: Callable[[], object] | None) -> None:
        self.matches = matches
        self.harm = harm
        self.silent = silent
        self.then = then
        self.link: Link | None = None  # the connection that sprang it
        self.sprung = threading.Event()


class Link:
    """One client's connection, and the proxy's own to the server."""

    def __init__(self, client: socket.socket, server: socket.socket) -> None:
        self.client = client
        self.server = server
        self.greeting = b""  # its first bytes, where a client gives its client.id or its application_name
        self.trap: Trap | None = None  # waits for the reply
        self.silent = False

    def cut(self) -> None:
        self.silent = False
        for end in self.client, self.server:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def spring(self, trap: Trap) -> None:
        self.silent = trap.silent
        trap.sprung.set()  # before the client can notice
        if not trap.silent:
            self.cut()


class Proxy:
    """Use it in a `with` block. `port` is where clients connect; 0 takes any free one."""

    def __init__(self, protocol: Protocol, server_port: int, port: int = 0, server_host: str = LOOPBACK) -> None:
        self._protocol = protocol
        self._server = server_host, server_port
        self._listener = socket.create_server((LOOPBACK, port), backlog=128)
        self.port: int = self._listener.getsockname()[1]
        self._lock = threading.Condition()
        self._links: set[Link] = set()
        self._traps: list[Trap] = []
        self._stalls: list[bytes] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def links(self, client: bytes = b"") -> list[Link]:
        """The open connections: all of them, or those with `client` in their greeting."""
        with self._lock:
            return [link for link in self._links if client in link.greeting]

    def cut(self, client: bytes = b"") -> int:
        """Close connections at both ends, and count them."""
        links = self.links(client)
        for link in links:
            self._drop(link)
        return len(links)

    @contextmanager
    def stalled(self, client: bytes = b"") -> Iterator[int]:
        """Inside the block nothing passes, on new connections either. Afterwards it all arrives. Gives their count."""
        with self._lock:
            self._stalls.append(client)
        try:
            yield len(self.links(client))
        finally:
            with self._lock:
                self._stalls.remove(client)
                self._lock.notify_all()

    def trap(
        self, matches: Matcher, harm: Harm, *, silent: bool = False, then: Callable[[], object] | None = None
    ) -> Trap:
        """Harm the next request that matches. `then` is called while that request is still held."""
        trap = Trap(matches, harm, silent, then)
        with self._lock:
            self._traps.append(trap)
        return trap

    def disarm(self, trap: Trap) -> None:
        """Take a trap away, and cut the connection that it has left silent."""
        with self._lock, suppress(ValueError):
            self._traps.remove(trap)
        if trap.link and trap.silent:
            self._drop(trap.link)

    def _accept(self) -> None:
        with suppress(OSError):  # the listener was closed
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection(self._server) as server:
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = Link(client, server)
            with self._lock:
                self._links.add(link)
            replies = threading.Thread(target=self._pump, args=(self._pass_replies, link), daemon=True)
            replies.start()
            self._pump(self._pass_requests, link)
            replies.join()

    def _outlast_stall(self, link: Link) -> None:
        if self._stalls:
            with self._lock:
                self._lock.wait_for(lambda: not any(client in link.greeting for client in self._stalls))

    def _pump(self, direction: Callable[[Link], None], link: Link) -> None:
        with suppress(OSError):
            direction(link)
        self._outlast_stall(link)
        if not link.silent:  # on a silent link, neither end learns that the other has gone
            self._drop(link)

    def _drop(self, link: Link) -> None:
        with self._lock:
            self._links.discard(link)
        link.cut()

    def _pass_requests(self, link: Link) -> None:
        pending = bytearray()
        while chunk := link.client.recv(_CHUNK_BYTES):
            link.greeting += chunk[: _GREETING_BYTES - len(link.greeting)]
            self._outlast_stall(link)
            pending += chunk
            end = 0
            while (length := self._request_length(pending, end)) and not link.silent:
                if self._traps and (trap := self._sprung_by(link, bytes(pending[end : end + length]))):
                    if trap.then:
                        trap.then()
                    if trap.harm is Harm.LOSE_REQUEST:
                        link.spring(trap)
                    elif trap.harm is Harm.NONE:
                        trap.sprung.set()
                    else:
                        link.trap = trap
                end += length
            if not link.silent:
                link.server.sendall(pending[:end])
            del pending[:end]

    def _request_length(self, data: bytearray, start: int) -> int:
        """Of the request that begins at `start`, or 0 until all of it is there."""
        if len(data) - start < 5:
            return 0
        if self._protocol is Protocol.KAFKA:
            length = 4 + int.from_bytes(data[start : start + 4])
        elif data[start]:
            length = 1 + int.from_bytes(data[start + 1 : start + 5])
        else:  # the requests that open a PostgreSQL connection have no type byte
            length = int.from_bytes(data[start : start + 4])
        return length if len(data) - start >= length else 0

    def _sprung_by(self, link: Link, request: bytes) -> Trap | None:
        with self._lock:
            trap = None if link.trap else next((trap for trap in self._traps if trap.matches(link, request)), None)
            if trap:
                self._traps.remove(trap)
                trap.link = link
            return trap

    def _pass_replies(self, link: Link) -> None:
        while chunk := link.server.recv(_CHUNK_BYTES):
            self._outlast_stall(link)
            if link.silent:
                continue
            if trap := link.trap:
                if trap.harm is Harm.HALVE_REPLY:
                    link.client.sendall(chunk[: len(chunk) // 2])
                link.spring(trap)
            else:
                link.client.sendall(chunk)


@contextmanager
def in_front_of(database_url: str) -> Iterator[tuple[Proxy, str]]:
    """A proxy for a PostgreSQL server that listens on TCP, and the URL that goes through it."""
    settings = conninfo_to_dict(database_url)
    host, port = str(settings.get("host") or LOOPBACK), int(settings.get("port") or 5432)
    with Proxy(Protocol.POSTGRESQL, port, server_host=host) as proxy:
        yield proxy, make_conninfo(database_url, host=LOOPBACK, port=proxy.port, sslmode="disable")
