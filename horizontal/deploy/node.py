"""Flower's SuperNode, with the ClientApp in a thread beside it. It opens no port, and runs no code from the server."""

import threading
import time
from collections.abc import Callable
from types import SimpleNamespace
from unittest import mock

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ISOLATION_MODE_PROCESS, ErrorCode
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.object_store.object_store import NoObjectInStoreError
from flwr.supercore.task_identity import TaskIdentity
from flwr.supernode import start_client_internal as supernode
from flwr.supernode.nodestate import InMemoryNodeState, NodeStateFactory

from ...shared.tls.credentials import ROOT, Credentials
from ...shared.tls.names import Address
from ..engines.flower_settings import without_telemetry
from .objects import deposit, withdraw

_PAUSE = 0.05


def run_node(app: ClientApp, address: Address, credentials: Credentials, replied: Callable[[], None]) -> None:
    """Until the process ends. `replied` is called when a reply has gone out."""
    factory = NodeStateFactory(ObjectStoreFactory())
    state = factory.state_instance = InMemoryNodeState(factory.objectstore_factory.store())
    threading.Thread(target=_execute, args=(app, state, replied), daemon=True).start()
    # Flower waits 3 s between looks for work, which would outweigh most rounds.
    brisk = SimpleNamespace(sleep=lambda seconds: time.sleep(seconds / 10))
    with without_telemetry(), mock.patch.object(supernode, "time", brisk):
        supernode.start_client_internal(
            state_factory=factory,
            server_address=str(address),
            node_config={},
            root_certificates=credentials.pem(ROOT),
            insecure=False,
            authentication_keys=(credentials.key, credentials.key.public_key()),
            isolation=ISOLATION_MODE_PROCESS,
            runtime_dependency_install=False,
        )


def _execute(app: ClientApp, state: InMemoryNodeState, replied: Callable[[], None]) -> None:
    while True:
        time.sleep(_PAUSE)
        for envelope in state.get_messages_legacy(is_reply=False):
            name = envelope.metadata.message_id
            run = envelope.metadata.run_id
            node = state.get_node_id()
            TaskIdentity.task_id = 1
            TaskIdentity.run_id = run
            TaskIdentity.node_id = node
            state.task_store.clear()
            try:
                while not (message := withdraw(state.object_store, name)):
                    time.sleep(_PAUSE)
                reply = app(message, Context(run, node, {}, RecordDict(), {}))
            except NoObjectInStoreError:  # The server withdrew it.
                continue
            except Exception:  # The SuperNode waits for a reply, whatever it is.
                reply = Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, ""), reply_to=envelope)
            state.store_message(deposit(state.object_store, reply))
            while name in state.msg_store:
                time.sleep(_PAUSE)
            replied()
