"""Migration: recognizing the horizontal runs that flkit 0.1.0 stored, in folder format 2.

Those folders know a model that is not flkit's own only by a fingerprint of one trial step. That is weak evidence, so
it is used for a user's model only where the user has named the folder. Nothing outside this module computes it.
"""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ..shared import seeds
from ..shared.arrays import Array
from ..shared.options import expanded
from ..shared.storage.run_folder import MANIFEST, RUNS, Json, RunFolder, folder_name, notify
from ..shared.training import modules
from ..shared.training.isolation import seeded
from .models.architectures import ARCHITECTURES, Shape
from .models.loading import is_built_in

INITIAL_STATE = "untrained model"  # The key of today's identity that format 2 lacks.

# The options that format 2 has, in the order in which they were hashed. This list never grows.
RELEASED_OPTIONS = (
    *("seed", "dataset", "label", "client_column", "drop", "categorical", "header", "split", "image_size", "sample"),
    *("clients", "alpha", "target_hd", "shards", "counts", "quantity_alpha", "partition", "population", "model"),
    *("strategy", "param", "fraction", "rounds", "local_epochs", "local_steps", "batch_size", "optimizer", "lr"),
    *("momentum", "adam_eps", "weight_decay", "device", "precision", "threshold", "patience", "min_delta"),
    *("validation", "select", "client_patience", "client_min_delta", "client_threshold", "available", "dropout"),
    *("quorum", "remedy", "shapley", "shapley_rows", "coalitions", "sites", "classes"),
)


@dataclass(frozen=True)
class Format2Run:
    """One of today's runs, as format 2 would have stored it.

    Attributes:
        identity: Today's identity, without the added options that are at their defaults.
        model_name: The --model option, as the spec records it.
        model: The untrained network.
        shape: The shape of one input.
        counts: Each client's training rows of each class.
    """

    identity: Json
    model_name: str
    model: nn.Module
    shape: Shape
    counts: Array

    @cached_property
    def former_identity(self) -> Json:
        """The identity that this run had in format 2. A user's strategy was known by bytecode, and never matches."""
        former = {key: value for key, value in self.identity.items() if key != INITIAL_STATE}
        if self.model_name not in ARCHITECTURES:
            former["model"] = f"{self.model_name.rpartition(':')[2]} ({_trial_fingerprint(self.model, self.shape)})"
        if former["local_epochs"] is None and self._steps_fit_one_epoch():
            former["local_epochs"] = 1
        return former

    def migrate(self, manifest: Json) -> Json:
        """Return a format-2 folder's identity, with today's value under each key in which it agrees with this run."""
        stored: Json = manifest["identity"]
        former = self.former_identity
        return stored | {key: value for key, value in self.identity.items() if stored.get(key) == former.get(key)}

    def default_name(self, label: str) -> str | None:
        """Return the name of this run's default folder in format 2, unless a user's model would have to match."""
        if not is_built_in(self.model_name):
            return None
        if not any(RUNS.glob(f"{folder_name(label, {}, digits=0)}*")):  # This spares a torchvision model its trial.
            return None
        return folder_name(label, self.former_identity)

    def is_in_study(self, label: str, additions: Json, run_names: set[str]) -> bool:
        """Return whether a format-2 study has this run, given what a study adds to a run's identity."""
        if not run_names:
            return False
        identity = self.former_identity | additions
        set_options = {key: value for key, value in sorted(identity.items()) if value is not None}
        return folder_name(label, set_options, digits=12) in run_names

    def _steps_fit_one_epoch(self) -> bool:
        """Return whether --local-steps means the same as in format 2, where it stopped after one epoch."""
        rows = self.counts.sum(axis=1)
        # A last batch of a single row joins the one before it.
        batches = np.maximum(np.ceil((rows - 1) / self.identity["batch_size"]), 1)
        return bool((batches >= self.identity["local_steps"]).all())


def study_run_names(out: str | Path | None) -> set[str]:
    """Return the names of the runs of the study in `out` if that has format 2, and none otherwise."""
    if not out or not RunFolder(expanded(str(out))).has(MANIFEST):
        return set()
    manifest = RunFolder(expanded(str(out))).manifest()
    if manifest["format"] != 2:
        return set()
    choices = [choice for cell in manifest.get("cells", []) for choice in cell["choices"]]
    return {name for choice in choices for name in (choice["run"], *choice["trials"])}


def warn_if_model_differs(manifest: Json, reference: str, model: nn.Module, shape: Shape) -> None:
    """Warn if a format-2 run's model no longer gives its fingerprint. Rounding alone can cause that."""
    if _trial_fingerprint(model, shape) not in manifest["identity"]["model"]:
        notify(
            f"{reference} does not compute exactly what it did in training. Another CPU or torch version can cause "
            "that. If you have edited it since, restore it."
        )


def _trial_fingerprint(model: nn.Module, shape: Shape) -> str:
    """Hash a model's layers, and its outputs and gradients on two rows. Every detail here must stay as it is."""
    layout = re.sub(r"0x[0-9a-f]+", "", f"{model} {list(modules.trainable(model))}")
    inputs = torch.from_numpy(seeds.rng(0, "probe").random((2, *shape), np.float32))
    model = modules.copy_model(model)
    try:
        with seeded(0), torch.no_grad():
            for parameter in modules.trainable(model).values():
                parameter.add_(torch.randn_like(parameter), alpha=0.1 * (parameter.abs().mean().item() or 1))
        with seeded(0):
            with torch.no_grad():
                eval_outputs = modules.in_mode(model, train=False)(inputs.clone()).float()
            train_outputs = modules.in_mode(model, train=True)(inputs.clone()).float()
            train_outputs.cos().sum().backward()
        gradients = torch.cat([one.grad.flatten() for one in model.parameters() if one.grad is not None])
        parts = [part.detach().numpy().ravel() for part in (eval_outputs, train_outputs, gradients)]
    except Exception:  # The release refused such a model, so no stored run has it.
        return "no fingerprint"
    rng = seeds.rng(0, "fingerprint")
    projections = [f"{part @ rng.random(part.size):.3e}" for part in parts]
    return hashlib.sha256(f"{layout} {projections}".encode()).hexdigest()[:16]
