"""A SuperLink's state, for one run whose ServerApp is in this process, and the `Grid` over it."""

import io
import math
import secrets
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from zipfile import ZipFile

from flwr.app import Error, Message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID, ErrorCode, Status
from flwr.proto.message_pb2 import ObjectTree
from flwr.server.superlink.linkstate import InMemoryLinkState, LinkStateFactory
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.fab import Fab
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.object_store.object_store import NoObjectInStoreError
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.grid import InMemoryGrid

from ...shared.errors import describe
from .objects import deposit, withdraw

_QUIET_SECONDS = 15  # An idle site asks for work several times a second.
# A SuperNode wants an app for each run. This one has no code, and a site would not run any.
_BUNDLE = """project = { name = "flkit-federated", version = "0" }
tool.flwr.app = { publisher = "flkit", components = { serverapp = "none:none", clientapp = "none:none" } }"""


class Link(InMemoryLinkState):
    """`client_nodes` has the node of each client that has come. One reply may take `most_bytes`."""

    def __init__(self) -> None:
        self.factory = LinkStateFactory(FLWR_IN_MEMORY_DB_NAME, NoOpFederationManager(), ObjectStoreFactory())
        super().__init__(self.factory.federation_manager, self.factory.objectstore_factory.store())
        self.factory.state_instance = self
        self.client_nodes: dict[int, int] = {}
        self.most_bytes = 2**27
        self.lost: dict[str, str] = {}  # Why a task will have no answer.
        self._owners = dict[int, int]()
        self._seen = dict[int, float]()
        self._sent = Counter[str]()
        self._uploads: dict[str, str] = {}  # The task that each answers.
        bundle = io.BytesIO()
        with ZipFile(bundle, "w") as archive:
            archive.writestr("pyproject.toml", _BUNDLE)
        app = self.store_fab(Fab("", bundle.getvalue(), {}))
        run = self.create_run("flkit/flkit", "0", app, {}, NOOP_FEDERATION_ID, None, None, TaskType.SERVER_APP)
        task = next(iter(self.task_store.values()))
        task.status.status = Status.RUNNING
        self.run = self._get_run(run)
        TaskIdentity.task_id = task.task_id
        TaskIdentity.run_id = run
        TaskIdentity.node_id = SUPERLINK_NODE_ID

    def admit(self, client: int, key: bytes) -> int:
        """Let whoever proves to have this public key's private one be the client."""
        with self.lock:
            node = self.get_node_id_by_public_key(key) or self.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, 0)
            self._owners.setdefault(node, client)
        return node

    def ready(self) -> list[int]:
        """The clients that ask for work. One that hangs does not, and so costs one deadline and not one a round."""
        now = time.monotonic()
        online = self.get_nodes(self.run.run_id)
        nodes = sorted(self.client_nodes.items())
        return [client for client, node in nodes if node in online and now - self._seen[node] < _QUIET_SECONDS]

    def activate_node(self, node_id: int, heartbeat_interval: float) -> bool:
        """A site that was killed comes back at once, where Flower would wait a minute for its heartbeat to lapse."""
        with self.lock:
            self.deactivate_node(node_id)
            self._seen[node_id] = time.monotonic()
            self.client_nodes[self._owners[node_id]] = node_id
            return super().activate_node(node_id, heartbeat_interval)

    def deactivate_node(self, node_id: int) -> bool:
        with self.lock:
            for name, task in self.message_ins_store.items():
                if task.metadata.dst_node_id == node_id and name not in self.message_ins_id_to_message_res_id:
                    self.lost[name] = "It was stopped or started again before it had replied."
            return super().deactivate_node(node_id)

    def get_message_ins(self, node_id: int, limit: int | None, *, run_id: int | None = None) -> list[Message]:
        self.heard(node_id)
        return super().get_message_ins(node_id, limit, run_id=run_id)

    def store_message_ins(self, message: Message) -> str | None:
        """Flower would also take a task from a site, for another site. Only `assign` gives tasks."""
        return None

    def assign(self, task: Message) -> None:
        if not super().store_message_ins(deposit(self.object_store, task)):
            self.lost[task.metadata.message_id] = "It could not be reached."

    def store_object(self, run_id: int, session_id: str, object_id: str, object_content: bytes) -> bool:
        if session_id not in self._uploads:
            return False
        task = self._uploads[session_id]
        self._sent[task] += len(object_content)
        if self._sent[task] > self.most_bytes:
            self.lost[task] = f"Its reply was too large: over {self.most_bytes:,} bytes."
            return False
        return super().store_object(run_id, session_id, object_id, object_content)

    def store_message_and_object_tree(
        self, message: Message, object_tree: ObjectTree, session_id: str
    ) -> tuple[bool, list[str]]:
        stored, missing = super().store_message_and_object_tree(message, object_tree, session_id)
        if stored:
            self._uploads[session_id] = message.metadata.reply_to_message_id
        return stored, missing

    def heard(self, node: int) -> None:
        self._seen[node] = time.monotonic()

    def unheard(self, client: int) -> None:
        """Until it asks for work again."""
        self._seen[self.client_nodes[client]] = -math.inf

    def forget(self, tasks: set[str]) -> None:
        with self.lock:
            replies = [self.message_ins_id_to_message_res_id.get(name) for name in tasks]
            self.delete_messages(tasks)
            self._uploads = {}
            self._sent = Counter()
        for name in (*tasks, *filter(None, replies)):
            self.object_store.delete(name)
            self.lost.pop(name, None)


class LinkGrid(InMemoryGrid):
    """New tasks replace all earlier ones, so that a late reply is never taken for a timely one."""

    def __init__(self, link: Link) -> None:
        super().__init__(link.factory)
        self.set_run(link.run)
        self._link = link
        self._tasks = dict[str, Message]()
        self._coming = dict[str, Message]()

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        self._link.forget(set(self._tasks))
        self._tasks = {}
        self._coming = {}
        for message in messages:
            # A reply must quote the task's ID, which no other site can then guess.
            message.metadata.group_id = secrets.token_hex(16)
            self._link.assign(message)
            self._tasks[message.metadata.message_id] = message
        return list(self._tasks)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        wanted = list(message_ids)
        for envelope in self._link.get_message_res(set(wanted) - set(self._coming), self._link.run.run_id):
            self._coming[envelope.metadata.reply_to_message_id] = envelope
        return [reply for name in wanted if (reply := self._reply(name))]

    def _reply(self, name: str) -> Message | None:
        task = self._tasks[name]
        envelope = self._coming.get(name)
        why = self._link.lost.get(name)
        if envelope and envelope.has_error():
            why = why or "Its connection was lost."
        elif envelope and not why:
            try:
                with suppress(NoObjectInStoreError):  # Its upload broke off, and the deadline will tell.
                    if reply := withdraw(self._link.object_store, envelope.metadata.message_id):
                        self._link.heard(task.metadata.dst_node_id)
                        return Message(reply.content, reply_to=task)
            except Exception as error:  # It is another party's data, and may be anything.
                why = f"Its reply was malformed. {describe(error)}"
        return Message(Error(ErrorCode.NODE_UNAVAILABLE, why), reply_to=task) if why else None
