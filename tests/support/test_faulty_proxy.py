"""The proxy does what it is told, or the tests that rely on it would prove nothing."""

import runpy
import socket
import socketserver
import threading
import time
from pathlib import Path

import pytest

FaultyProxy = runpy.run_path(str(Path(__file__).with_name("faulty_proxy.py")))["FaultyProxy"]


@pytest.fixture
def echo():
    """A proxy before a server that echoes each line, a client's socket, and the lines that the server got."""
    lines = []

    class Echo(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                lines.append(line)
                self.wfile.write(line[-3:])

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        with (
            FaultyProxy(server.server_address[1]) as proxy,
            socket.create_connection(("127.0.0.1", proxy.port), timeout=5) as client,
        ):
            yield proxy, client, lines
        server.shutdown()


def wait_for_lines(lines, count):
    end = time.monotonic() + 5
    while len(lines) < count and time.monotonic() < end:
        time.sleep(0.01)


def test_a_reset_at_the_end_of_an_upload_loses_only_the_response(echo):
    proxy, client, lines = echo
    happened = proxy.inject("reset", "upload end")
    client.sendall(b"hi\n")
    assert client.recv(9) == b"hi\n"
    assert not happened.is_set()
    client.sendall(b"x" * 5000 + b"\n")
    with pytest.raises(ConnectionResetError):
        client.recv(9)
    assert [len(line) for line in lines] == [3, 5001]


def test_bytes_vanish_while_the_socket_stays_open(echo):
    proxy, client, lines = echo
    proxy.inject("vanish", "down")
    client.sendall(b"hi\n")
    wait_for_lines(lines, 1)
    client.settimeout(0.2)
    with pytest.raises(TimeoutError):
        client.recv(9)
    assert lines == [b"hi\n"]


def test_a_duplicate_reaches_the_server_twice(echo):
    proxy, client, lines = echo
    proxy.inject("duplicate", "up")
    client.sendall(b"hi\n")
    assert client.recv(9) == b"hi\n"
    wait_for_lines(lines, 2)
    assert lines == [b"hi\n", b"hi\n"]
