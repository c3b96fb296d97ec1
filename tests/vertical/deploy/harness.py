"""Real processes and sockets on loopback. gRPC cannot be forked once it runs, so only the children ever start it."""

import itertools
import multiprocessing
import os
import signal
import socket
from pathlib import Path

import numpy as np
import torch

from flkit import vertical
from flkit.shared.tls.authority import issue
from flkit.vertical import FlkitError

FORK = multiprocessing.get_context("fork")


class Child:
    """Runs `first` and then `work` in a forked process, so that `first` can plant a fault in it."""

    def __init__(self, work, first=None):
        self._news, sender = FORK.Pipe(duplex=False)

        def run():
            torch.set_num_threads(1)
            try:
                if first:
                    first()
                sender.send(work())
            except FlkitError as error:
                sender.send(error)

        self.process = FORK.Process(target=run)
        self.process.start()
        sender.close()

    def result(self):
        """What the work returned or raised, or None if it was killed."""
        assert self._news.poll(120)
        try:
            return self._news.recv()
        except EOFError:
            self.process.join()
            assert self.process.exitcode == -signal.SIGKILL


class Federation:
    """A clinic that serves, and a lab and a GP that join, each in a process of its own."""

    def __init__(self, tables):
        self.tables = tables | {"gp": tables["lab"][["patient"]].assign(pulse=np.arange(300) % 7)}
        issue(Path("certs"), ["127.0.0.1"], ["lab", "gp", "stranger"], [])
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.common = {"id": "patient", "certs": "certs", "report": False, "progress": False}

    def serve(self, first=None, **options):
        options = self.common | {"label": "outcome", "parties": "lab", "listen": self.address} | options
        return Child(lambda: vertical.serve({"clinic": self.tables["clinic"]}, **options).summary, first)

    def join(self, name="lab", first=None, table=None, **options):
        options = self.common | {"name": name, "server": self.address, "yes": True} | options
        table = self.tables.get(name, self.tables["lab"]) if table is None else table
        return Child(lambda: vertical.join(table, **options).summary, first)


def at_call(owner, name, number, act):
    """Have `act` called on what the method returns, that one time."""
    method = getattr(owner, name)
    calls = itertools.count(1)

    def patched(*args):
        result = method(*args)
        return act(result) if next(calls) == number else result

    return lambda: setattr(owner, name, patched)


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)
