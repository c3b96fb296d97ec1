"""The server's training with the parties. It is given the labels to train on, and never the true ones."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from ...shared.isolation import repeatable
from ...shared.records import RunFolder
from ...shared.stopping import Watch
from ..folds import Fold
from ..head import Head
from ..party import Party, prepared
from ..splitnn import Course, Sender, Trainer, make_party
from .hub import Link
from .remote import Remote

CHECKPOINT = "checkpoint.safetensors"


def received_name(fold: Fold) -> str:
    return f"received-{fold.number}.safetensors"


@dataclass(frozen=True)
class Exchange:
    """`own` has the label holder's columns under its name, if it has any."""

    trainer: Trainer
    own: dict[str, pd.DataFrame]
    folder: RunFolder
    show: Callable[[Fold, int], None]

    def train(self, links: list[Link], fold: Fold) -> None:
        """From the last epoch that everyone finished. It leaves every row's embeddings in the folder."""
        trainer, spec, training = self.trainer, self.trainer.spec, fold.stopping(self.trainer.spec)
        here = [
            make_party(spec, prepared(frame, fold.train), training, 0, trainer.encoders.get(name))
            for name, frame in self.own.items()
        ]
        remotes = [Remote(link, spec.embedding) for link in links]
        parties: list[Sender] = [*here, *remotes]
        head = trainer.head(len(parties), training)
        course = self._resume(here, head, fold)

        def tell(kind: str, **parts: Any) -> None:
            for remote in remotes:
                remote.ask(kind, **parts)
            for remote in remotes:
                remote.wait()

        def commit() -> None:
            tell("commit")  # The parties first, so that each has every epoch that the server has.
            self._save(here, head, fold, course)
            self.show(fold, course.watch.last_round)

        tell("begin", fold=fold.number, epoch=course.watch.last_round)
        trainer.train(parties, head, training, course, commit)
        with repeatable(0):
            everyone, test = torch.arange(len(trainer.labels)), torch.from_numpy(fold.test)
            embeddings = {
                link.name: remote.embed(everyone).numpy() for link, remote in zip(links, remotes, strict=True)
            }
            plain = head.predict([party.embed(test) for party in parties])
        up = course.up + sum(one.nbytes for one in embeddings.values())
        facts = {"plain": plain, "epoch": course.watch.best_round, "bytes": [up, course.down]}
        self.folder.write_arrays(received_name(fold), facts | {"embeddings": embeddings})

    def _save(self, here: list[Party], head: Head, fold: Fold, course: Course) -> None:
        assert head.dropout
        facts = {"fold": fold.number, "course": asdict(course), "dropout": head.dropout.rng.bit_generator.state}
        states = {str(number): learner.state() for number, learner in enumerate([head, *here])}
        self.folder.write_arrays(CHECKPOINT, states | {"facts": np.frombuffer(json.dumps(facts).encode(), np.uint8)})

    def _resume(self, here: list[Party], head: Head, fold: Fold) -> Course:
        state = self.folder.read_arrays(CHECKPOINT) if self.folder.has(CHECKPOINT) else {}
        if not state or (facts := json.loads(state["facts"].tobytes()))["fold"] != fold.number:
            return Course()
        assert head.dropout
        head.dropout.rng.bit_generator.state = facts["dropout"]
        for number, learner in enumerate([head, *here]):
            learner.resume(state[str(number)])
        return Course(**facts["course"] | {"watch": Watch(**facts["course"]["watch"])})
