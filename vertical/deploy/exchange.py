"""The server's training with the parties. It is given the labels to train on, and never the true ones."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from ...shared.storage.run_folder import RunFolder
from ...shared.training.isolation import seeded
from ...shared.training.stopping import EarlyStopping
from ..data.folds import Fold
from ..data.inputs import prepared
from ..splitnn.head import Head
from ..splitnn.learner import ONE
from ..splitnn.loop import Course, SplitNN
from ..splitnn.party import Party
from ..splitnn.steps import Sender, joined
from ..splitnn.trainer import Trainer, make_part, make_party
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
        trainer = self.trainer
        spec = self.trainer.spec
        training = fold.stopping(self.trainer.spec)
        here = [
            make_party(spec, [[make_part(spec, prepared(frame, fold.train), training, 0, trainer.encoders.get(name))]])
            for name, frame in self.own.items()
        ]
        remotes = [Remote(link, spec.embedding) for link in links]
        parties: list[Sender] = [*here, *remotes]
        head = trainer.head(len(parties), [training])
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
        SplitNN(spec, parties, head, [training], [course]).train(commit)
        with seeded(0):
            everyone = np.arange(len(trainer.labels))
            test = torch.from_numpy(fold.test)[None]
            embeddings = {
                link.name: remote.fetch("embed", everyone).numpy() for link, remote in zip(links, remotes, strict=True)
            }
            outputs = head.outputs(ONE, joined([party.embed(ONE, test) for party in parties]))
        plain = head.targets[0].decode(outputs[0])
        up = course.up + sum(one.nbytes for one in embeddings.values())
        facts = {"plain": plain, "epoch": course.watch.best_round, "bytes": [up, course.down]}
        self.folder.write_arrays(received_name(fold), facts | {"embeddings": embeddings})

    def _save(self, here: list[Party], head: Head, fold: Fold, course: Course) -> None:
        facts = {"fold": fold.number, "course": asdict(course), "dropout": head.dropout.rngs[0].bit_generator.state}
        learners: list[Head | Party] = [head, *here]
        states = {str(number): learner.state() for number, learner in enumerate(learners)}
        self.folder.write_arrays(CHECKPOINT, states | {"facts": np.frombuffer(json.dumps(facts).encode(), np.uint8)})

    def _resume(self, here: list[Party], head: Head, fold: Fold) -> Course:
        state = self.folder.read_arrays(CHECKPOINT) if self.folder.has(CHECKPOINT) else {}
        if not state or (facts := json.loads(state["facts"].tobytes()))["fold"] != fold.number:
            return Course()
        head.dropout.rngs[0].bit_generator.state = facts["dropout"]
        learners: list[Head | Party] = [head, *here]
        for number, learner in enumerate(learners):
            learner.resume(state[str(number)])
        return Course(**facts["course"] | {"watch": EarlyStopping(**facts["course"]["watch"])})
