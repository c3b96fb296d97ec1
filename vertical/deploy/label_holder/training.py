"""The label holder's training of one fold with the parties. Under protection it never sees the true labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from ....shared.storage.formats import array_to_json, json_to_array
from ....shared.storage.run_folder import RunFolder
from ....shared.training.isolation import seeded
from ...data.folds import Fold
from ...data.inputs import prepare_inputs
from ...splitnn.head import Head
from ...splitnn.learner import SINGLE_TRAINING
from ...splitnn.loop import SplitNN, TrainingProgress
from ...splitnn.party import Party
from ...splitnn.steps import PartyInterface, concat_embeddings
from ...splitnn.trainer import SplitTrainer, make_encoder_setup, make_party
from .remote_party import RemoteParty
from .run import CHECKPOINT, received_file
from .sessions import PartySession, wait_for_replies


@dataclass(frozen=True)
class FoldTrainer:
    """Runs the SplitNN loop over the network, with a checkpoint after every epoch.

    Attributes:
        trainer: Has the settings and the labels to train on.
        own_frames: The label holder's columns under its name, or nothing if it has none.
        on_epoch: Is called with the fold and the number of each finished epoch.
    """

    trainer: SplitTrainer
    own_frames: dict[str, pd.DataFrame]
    folder: RunFolder
    on_epoch: Callable[[Fold, int], None]

    def train(self, sessions: list[PartySession], fold: Fold) -> None:
        """Continue from the last epoch that everyone finished, and store the final embeddings of all rows."""
        spec = self.trainer.spec
        training_fold = fold.for_training(spec)
        local_parties = [self._local_party(name, fold) for name in self.own_frames]
        remote_parties = {session.name: RemoteParty(session, spec.embedding) for session in sessions}
        parties: list[PartyInterface] = [*local_parties, *remote_parties.values()]
        head = self.trainer.head(len(parties), [training_fold])
        progress = self._load_checkpoint(local_parties, head, fold)

        def tell_parties(kind: str, **parts: Any) -> None:
            for party in remote_parties.values():
                party.request(kind, **parts)
            wait_for_replies(sessions)

        def end_epoch() -> None:
            # The parties save first, so that each has every epoch that the server has.
            tell_parties("end epoch")
            self._save_checkpoint(local_parties, head, fold, progress)
            self.on_epoch(fold, progress.epoch)

        tell_parties("begin fold", fold=fold.number, epoch=progress.epoch)
        SplitNN(spec, parties, head, [training_fold], [progress]).train(end_epoch)

        all_rows = np.arange(len(self.trainer.labels))
        test_rows = torch.from_numpy(fold.test)[None]
        embeddings = {name: party.fetch_embeddings("embed", all_rows).numpy() for name, party in remote_parties.items()}
        with seeded(0):
            test_embeddings = concat_embeddings([party.embed(SINGLE_TRAINING, test_rows) for party in parties])
            outputs = head.outputs(SINGLE_TRAINING, test_embeddings)
        bytes_up = progress.up + sum(values.nbytes for values in embeddings.values())
        received = {
            "plain": head.tasks[0].predict(outputs[0]),
            "epoch": progress.best_epoch,
            "bytes": [bytes_up, progress.down],
            "embeddings": embeddings,
        }
        self.folder.write_arrays(received_file(fold), received)

    def _local_party(self, name: str, fold: Fold) -> Party:
        """Build the encoder of the label holder's own columns, which comes first in the head."""
        spec = self.trainer.spec
        inputs = prepare_inputs(self.own_frames[name], fold.train)
        setup = make_encoder_setup(spec, inputs, fold.for_training(spec), 0, self.trainer.encoders.get(name))
        return make_party(spec, [[setup]])

    def _save_checkpoint(self, local_parties: list[Party], head: Head, fold: Fold, progress: TrainingProgress) -> None:
        facts = {"fold": fold.number, "course": progress.to_json(), "dropout": head.dropout.rngs[0].bit_generator.state}
        learners: list[Head | Party] = [head, *local_parties]
        states = {str(number): learner.state() for number, learner in enumerate(learners)}
        self.folder.write_arrays(CHECKPOINT, states | {"facts": json_to_array(facts)})

    def _load_checkpoint(self, local_parties: list[Party], head: Head, fold: Fold) -> TrainingProgress:
        """Restore the networks from this fold's checkpoint, if it has one, and return how far the fold has come."""
        if not self.folder.has(CHECKPOINT):
            return TrainingProgress()
        states = self.folder.read_arrays(CHECKPOINT)
        facts = array_to_json(states["facts"])
        if facts["fold"] != fold.number:
            return TrainingProgress()
        head.dropout.rngs[0].bit_generator.state = facts["dropout"]
        learners: list[Head | Party] = [head, *local_parties]
        for number, learner in enumerate(learners):
            learner.resume(states[str(number)])
        return TrainingProgress.from_json(facts["course"])
