"""A TCP proxy on the loopback interface that behaves like a bad network.

Test modules are not importable, so load it with `runpy.run_path(path)["FaultyProxy"]`.
"""

import random
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

LOOPBACK = "127.0.0.1"

# close:     both ends see an orderly end of the stream, and the bytes under way are lost.
# reset:     both ends get a TCP reset.
# vanish:    from now on, bytes in this direction are lost, and neither end is told.
# delay:     the bytes arrive late.
# duplicate: the bytes arrive, and a second connection replays all that the client has sent.
KINDS = ("close", "reset", "vanish", "delay", "duplicate")

# up:         on bytes from the client.
# down:       on bytes from the server.
# upload end: on the server's first bytes after a large upload, which the client thus can't know to have arrived.
PLACES = ("up", "down", "upload end")

_MOST_REPLAYED_BYTES = 2**20


@dataclass(frozen=True)
class Fault:
    kind: str
    place: str


class FaultyProxy:
    """Forward connections from `self.address` to a port on this machine, with faults at random or on demand.

    Args:
        server_port: The loopback port to forward to. Nothing needs to listen there yet.
        seed: Fixes the sequence of random draws. Which bytes they fall on still depends on timing.
        rate: The chance of a fault on each chunk of bytes. It can be changed at any time.
        upload_rate: The chance of a fault at the end of an upload.
        kinds: The kinds of fault to draw from.
        most_faults: The number of faults after which no more are drawn, which bounds a test's time.
        delay: The seconds that a delay lasts.
        upload_bytes: How many bytes in a row from the client count as an upload.

    `faults` lists the faults that happened, `connections` counts the clients' connections, and `bytes_up` and
    `bytes_down` count what the two ends sent.

    Example:
        with FaultyProxy(port, seed=1, rate=0.05) as proxy:
            happened = proxy.inject("reset", "upload end")
            join(server=proxy.address)
            assert happened.is_set()
    """

    def __init__(
        self,
        server_port,
        *,
        seed=0,
        rate=0.0,
        upload_rate=0.0,
        kinds=KINDS,
        most_faults=float("inf"),
        delay=0.3,
        upload_bytes=4096,
    ):
        self.server_port = server_port
        self.rate = rate
        self.upload_rate = upload_rate
        self.kinds = kinds
        self.most_faults = most_faults
        self.delay = delay
        self.upload_bytes = upload_bytes
        self.faults = []
        self.connections = 0
        self.bytes_up = 0
        self.bytes_down = 0
        self._random = random.Random(seed)
        self._lock = threading.Lock()
        self._injected = []
        self._open_connections = []
        self._in_outage = False
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        self.address = f"{LOOPBACK}:{self.port}"

    def __enter__(self):
        _in_background(self._accept)
        return self

    def __exit__(self, *error):
        self._in_outage = True
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.reset_all()

    def inject(self, kind, place="down"):
        """Cause one fault at the next chance, and return an event that is set when it has happened."""
        if kind not in KINDS or place not in PLACES:
            raise ValueError(f"A fault is one of {KINDS}, at one of {PLACES}.")
        happened = threading.Event()
        with self._lock:
            self._injected.append((Fault(kind, place), happened))
        return happened

    def reset_all(self):
        """Reset every open connection."""
        with self._lock:
            connections = self._open_connections
            self._open_connections = []
        for connection in connections:
            connection.end(reset=True)

    @contextmanager
    def outage(self):
        """Reset every open connection, and every new one until the block ends."""
        self._in_outage = True
        self.reset_all()
        try:
            yield
        finally:
            self._in_outage = False

    def next_fault(self, places, size):
        """Count a chunk of bytes that is at these places, and return the fault that befalls it, if any."""
        with self._lock:
            if "up" in places:
                self.bytes_up += size
            else:
                self.bytes_down += size
            fault = self._take_injected(places) or self._draw(places)
            if fault:
                self.faults.append(fault)
            return fault

    def _take_injected(self, places):
        for fault, happened in self._injected:
            if fault.place in places:
                self._injected.remove((fault, happened))
                happened.set()
                return fault
        return None

    def _draw(self, places):
        if len(self.faults) >= self.most_faults:
            return None
        for place in places:
            rate = self.upload_rate if place == "upload end" else self.rate
            if self._random.random() < rate:
                return Fault(self._random.choice(self.kinds), place)
        return None

    def _accept(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            self.connections += 1
            try:
                if self._in_outage:
                    raise ConnectionRefusedError
                server = socket.create_connection((LOOPBACK, self.server_port))
            except OSError:
                _end_socket(client, reset=True)
                continue
            connection = _Connection(self, client, server)
            with self._lock:
                self._open_connections.append(connection)
            connection.start()


class _Connection:
    """One client's connection through the proxy, with a thread for each direction."""

    def __init__(self, proxy, client, server):
        self._proxy = proxy
        self._client = client
        self._server = server
        self._sent_by_client = bytearray()
        self._bytes_since_response = 0
        self._silent = False
        self._ending = threading.Lock()

    def start(self):
        for end in (self._client, self._server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _in_background(self._forward, self._client, self._server, "up")
        _in_background(self._forward, self._server, self._client, "down")

    def end(self, *, reset):
        # A reset wakes the other direction's thread, whose orderly close would otherwise overtake it.
        if not self._ending.acquire(blocking=False):
            return
        _end_socket(self._client, reset=reset)
        _end_socket(self._server, reset=reset)

    def _forward(self, source, target, direction):
        vanishing = False
        with suppress(OSError):
            while chunk := source.recv(2**16):
                if vanishing:
                    continue
                fault = self._proxy.next_fault(self._places(direction, chunk), len(chunk))
                kind = fault.kind if fault else None
                if kind in ("close", "reset"):
                    self.end(reset=kind == "reset")
                    return
                if kind == "vanish":
                    vanishing = True
                    self._silent = True
                    continue
                if kind == "delay":
                    time.sleep(self._proxy.delay)
                if kind == "duplicate":
                    _in_background(self._replay, bytes(self._sent_by_client))
                target.sendall(chunk)
        # Where bytes vanish, so does the news that the other end has gone.
        if not self._silent:
            self.end(reset=False)

    def _places(self, direction, chunk):
        if direction == "up":
            self._bytes_since_response += len(chunk)
            if len(self._sent_by_client) < _MOST_REPLAYED_BYTES:
                self._sent_by_client += chunk
            return ["up"]
        uploaded = self._bytes_since_response
        self._bytes_since_response = 0
        return ["upload end", "down"] if uploaded >= self._proxy.upload_bytes else ["down"]

    def _replay(self, sent):
        with suppress(OSError), socket.create_connection((LOOPBACK, self._proxy.server_port), timeout=2) as twin:
            twin.sendall(sent)
            while twin.recv(2**16):
                pass


def _end_socket(end, *, reset):
    with suppress(OSError):
        if reset:
            # Closing with a linger time of zero sends a reset.
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        # This wakes the thread that is reading, which would otherwise keep the socket open.
        end.shutdown(socket.SHUT_RD if reset else socket.SHUT_RDWR)
    end.close()


def _in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()
