"""Whole messages in and out of an object store, where a SuperLink and a SuperNode keep them in pieces."""

from typing import cast

from flwr.app import Message
from flwr.app.message.message import remove_content_from_message
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store import ObjectStore


def deposit(store: ObjectStore, message: Message) -> Message:
    """Give the message its ID and store its pieces. Returns its envelope."""
    with no_object_id_recompute():
        message.metadata.__dict__["_message_id"] = message.object_id
        store.preregister(message.metadata.run_id, get_object_tree(message))
        for name, piece in get_all_nested_objects(message).items():
            store.put(name, piece.deflate())
    return remove_content_from_message(message) if message.has_content() else message


def withdraw(store: ObjectStore, name: str) -> Message | None:
    """The message, once all of its pieces have come."""
    pieces = {tree.object_id: store.get(tree.object_id) for tree in iterate_object_tree(store.get_object_tree(name))}
    if not all(pieces.values()):
        return None
    message = cast(Message, inflate_object_from_contents(name, cast(dict[str, bytes], pieces)))
    message.metadata.__dict__["_message_id"] = name
    store.delete(name)
    return message
