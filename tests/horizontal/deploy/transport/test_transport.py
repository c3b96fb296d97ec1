"""The transport alone, with a server and sites in threads and a faulty proxy between them."""

import gc
import random
import runpy
import socket
import ssl
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPSConnection
from pathlib import Path

import pytest

from flkit.horizontal.deploy.transport import client, protocol
from flkit.horizontal.deploy.transport.client import ServerConnection
from flkit.horizontal.deploy.transport.mailbox import AwakeClock, Mailbox, NoReplyError
from flkit.horizontal.deploy.transport.server import listening
from flkit.shared.errors import InputError
from flkit.shared.tls import authority
from flkit.shared.tls.credentials import Credentials
from flkit.shared.tls.names import Address

pytestmark = pytest.mark.servers
PROXY = runpy.run_path(str(Path(__file__).parents[3] / "support/faulty_proxy.py"))
FAULTS = [(kind, place) for kind in PROXY["KINDS"] for place in PROXY["PLACES"]]
NAMES = [f"site{number}" for number in range(len(FAULTS))]
TASK = random.Random(0).randbytes(700_000)


def until(condition):
    end = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


class Network:
    """A server, and sites that answer each task with its bytes in reverse."""

    def __init__(self, stack):
        authority.issue(Path("certs"), ["127.0.0.1"], [*NAMES, "guest"], [])
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.stack = stack
        self.clock = AwakeClock()
        self.mailboxes = {name: Mailbox(self.clock) for name in NAMES}
        self.sites = []
        self.done = []
        self.said = []
        address = Address("127.0.0.1", self.port)
        stack.enter_context(listening(self.mailboxes, address, Credentials.load(Path("certs"), "server")))

    def proxy(self, **options):
        return self.stack.enter_context(PROXY["FaultyProxy"](self.port, **options))

    def connect(self, name, proxy=None):
        address = Address("127.0.0.1", proxy.port if proxy else self.port)
        return ServerConnection(address, Credentials.load(Path("certs"), name), self.said.append)

    def start_site(self, name, proxy=None, work=lambda: None):
        def answer():
            with self.connect(name, proxy) as server:
                task = None
                while task != b"stop":
                    task_id, task = server.next_task()
                    with server.heartbeats():
                        work()
                    self.done.append(name)
                    server.send_reply(task_id, task[::-1], last=task == b"stop")

        thread = threading.Thread(target=answer, daemon=True)
        thread.start()
        self.sites.append((name, thread))
        until(self.mailboxes[name].is_available)

    def ask(self, name, task=TASK, deadline=30):
        self.mailboxes[name].send(task, 10**7)
        return self.mailboxes[name].receive(deadline)

    def stop_sites(self):
        for name, thread in self.sites:
            if thread.is_alive():
                self.ask(name, b"stop")
                thread.join(30)

    def status(self, credentials, method, path, **headers):
        context = Credentials.load(*credentials).client_context()
        context.load_verify_locations("certs/server/ca.pem")
        return status(self.port, context, method, path, **headers)


def status(port, context, method, path, **headers):
    connection = HTTPSConnection("127.0.0.1", port, context=context, timeout=30)
    try:
        connection.request(method, protocol.PATH_PREFIX + path, headers={protocol.SESSION_HEADER: "x"} | headers)
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.fixture
def network():
    with ExitStack() as stack:
        network = Network(stack)
        yield network
        network.stop_sites()


@pytest.fixture
def short_limits(monkeypatch):
    for name, seconds in {"POLL_SECONDS": 0.1, "STALL_SECONDS": 0.4, "RECOVERY_SECONDS": 3}.items():
        monkeypatch.setattr(protocol, name, seconds)
    monkeypatch.setattr(client, "_LONGEST_PAUSE_SECONDS", 0.05)


def test_no_single_fault_loses_a_reply_repeats_work_or_outlasts_a_deadline_of_15_seconds(network):
    def ask_through_fault(name, fault):
        proxy = network.proxy()
        network.start_site(name, proxy)
        happened = proxy.inject(*fault)
        reply = network.ask(name, deadline=15)
        return happened.is_set() and reply == TASK[::-1] and network.mailboxes[name].is_available()

    with ThreadPoolExecutor(len(FAULTS)) as threads:
        outcomes = dict(zip(FAULTS, threads.map(ask_through_fault, NAMES, FAULTS), strict=True))
    assert outcomes == dict.fromkeys(FAULTS, True)
    assert sorted(network.done) == sorted(NAMES)


def test_each_task_is_done_once_through_random_faults_and_many_outages(network, short_limits):
    proxy = network.proxy(seed=1, rate=0.03, upload_rate=0.1, delay=0.05, most_faults=15)
    network.start_site("site0", proxy)
    mailbox = network.mailboxes["site0"]
    for number in range(8):
        with proxy.outage():
            mailbox.send(TASK[number:], 10**7)
            time.sleep(0.1)
            assert mailbox.is_available()
        assert mailbox.receive(30) == TASK[number:][::-1]
    assert len(proxy.faults) > 5
    assert len(network.done) == 8


def test_one_connection_serves_polls_heartbeats_and_tasks_that_outlast_the_limit_on_silence(network, monkeypatch):
    monkeypatch.setattr(protocol, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(protocol, "ABSENCE_SECONDS", 1)
    proxy = network.proxy()
    network.start_site("site0", proxy, work=lambda: time.sleep(0 if network.done else 1.5))
    for _ in range(3):
        time.sleep(0.1)
        assert network.ask("site0") == TASK[::-1]
    assert proxy.connections == 1


def test_a_second_session_is_refused_while_the_first_is_idle_or_busy(network, short_limits):
    release = threading.Event()
    network.start_site("site0", work=release.wait)
    mailbox = network.mailboxes["site0"]
    with pytest.raises(InputError, match=r'Another flkit .* as "site0"'), network.connect("site0") as second:
        second.next_task()
    mailbox.send(b"abc", 3)
    with pytest.raises(InputError, match=r'Another flkit .* as "site0"'), network.connect("site0") as second:
        second.next_task()
    release.set()
    assert mailbox.receive(30) == b"cba"
    assert network.done == ["site0"]


def test_a_session_that_died_is_replaced_and_its_task_is_not_lost(network, short_limits):
    proxy = network.proxy()
    mailbox = network.mailboxes["site0"]
    mailbox.send(b"abc", 3)
    assert network.connect("site0", proxy).next_task()[1] == b"abc"
    proxy.reset_all()
    network.start_site("site0")
    assert mailbox.receive(30) == b"cba"


def test_a_site_that_leaves_or_stays_silent_is_given_up_before_the_deadline(network, monkeypatch):
    for name in NAMES[:2]:
        network.mailboxes[name].send(b"abc", 3)
    with network.connect("site0") as server:
        server.next_task()
    with pytest.raises(NoReplyError, match="was stopped"):
        network.mailboxes["site0"].receive(600)
    network.connect("site1").next_task()
    monkeypatch.setattr(protocol, "ABSENCE_SECONDS", 0.1)
    with pytest.raises(NoReplyError, match="connection was lost"):
        network.mailboxes["site1"].receive(600)
    assert not any(mailbox.is_available() for mailbox in network.mailboxes.values())


def test_a_late_reply_is_not_taken_for_the_next_task_s(network):
    release = threading.Event()
    network.start_site("site0", work=release.wait)
    mailbox = network.mailboxes["site0"]
    with pytest.raises(NoReplyError, match=r"--deadline of 0\.3 s"):
        network.ask("site0", b"old", deadline=0.3)
    assert not mailbox.is_available()
    mailbox.send(b"new", 3)
    release.set()
    assert mailbox.receive(30) == b"wen"
    assert mailbox.is_available()


def test_the_server_stays_until_a_site_knows_that_its_last_reply_came(network, short_limits):
    proxy = network.proxy()
    mailbox = network.mailboxes["site0"]
    mailbox.send(b"finish", 10**6)
    server = network.connect("site0", proxy)
    task_id, _ = server.next_task()

    def finish():
        with server:
            proxy.inject("vanish", "upload end")
            server.send_reply(task_id, TASK[:9000], last=True)
            network.done.append("acknowledged")

    threading.Thread(target=finish, daemon=True).start()
    assert mailbox.receive(30) == TASK[:9000]
    mailbox.wait_for_departure(network.clock.now() + 30)
    assert network.done == ["acknowledged"]
    assert len(proxy.faults) == 1


def test_tasks_and_replies_wait_on_disk(network):
    task = TASK * 3
    servers = [network.stack.enter_context(network.connect(name)) for name in NAMES]
    tracemalloc.start()
    try:
        for name, server in zip(NAMES, servers, strict=True):
            network.mailboxes[name].send(task + name.encode(), 10**7)
            server.send_reply(*server.next_task())
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < len(task) * len(NAMES) / 3
    assert all(network.mailboxes[name].receive(30) == task + name.encode() for name in NAMES)


def test_a_site_reaches_only_its_own_mailbox_and_only_with_its_own_key(network):
    mailbox = network.mailboxes["site0"]
    mailbox.send(b"abc", 3)
    task_id = mailbox.offered_task()[0]
    read = f"/tasks/{task_id}?offset=0&length=3"
    write = f"/replies/{task_id}?offset=0&size=0&last=0"
    certs = Path("certs")
    assert network.status((certs, "site0"), "GET", read) == 200
    assert network.status((certs, "site1"), "GET", read) == network.status((certs, "site1"), "PUT", write) == 410
    assert network.status((certs, "guest"), "GET", read) == network.status((certs, "guest"), "POST", "/poll") == 403

    authority.issue(Path("other"), ["127.0.0.1"], ["site0"], [])
    for stranger in ((Path("other"), "site0"), (certs, "server")):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            network.status(stranger, "GET", read)
    with pytest.raises((ssl.SSLError, ConnectionError)):
        status(network.port, ssl.create_default_context(cafile="certs/server/ca.pem"), "GET", read)

    assert network.status((certs, "site0"), "PUT", write, **{"content-length": str(2**30)}) == 413
    assert network.status((certs, "site0"), "GET", read.replace("offset=0", "offset=-1")) == 400
    assert network.status((certs, "site0"), "GET", "/docs") == 404
    assert mailbox.offered_task() == (task_id, 3)


def test_a_server_of_another_version_is_named(network, monkeypatch):
    monkeypatch.setattr(protocol, "PATH_PREFIX", "/flkit/0")
    with pytest.raises(InputError, match="another version of flkit"), network.connect("site0") as server:
        server.check_admission()
