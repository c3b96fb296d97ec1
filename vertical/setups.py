"""Preparing a comparison: loading its data and encoders, and checking everything before anything trains."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from ..datasets.pima import LABEL, load_pima, standardized
from ..datasets.tables.features.encoder import Features
from ..shared.arrays import sha256
from ..shared.cache import Cache
from ..shared.errors import InputError
from ..shared.storage.run_folder import Json
from ..shared.tasks.binary import BinaryClassification
from .data.cohort import Cohort
from .data.loading import load_cohort, partition_columns
from .data.sources import TableSources
from .evaluation.comparison import CrossValidation
from .pima_spec import PimaSpec
from .spec import CENTRALIZED, TableSpec
from .splitnn.user_encoders import UserEncoder, load_encoders

# Stored Pima runs and studies are named by a hash of these options, in this order. Any other counts only if changed.
_PIMA_IDENTITY = (
    "seed",
    "columns",
    "clients",
    "protocol",
    "folds",
    "repeats",
    "epochs",
    "batch_size",
    "lr",
    "weight_decay",
    "private",
)


@dataclass(frozen=True)
class ComparisonSetup:
    """A comparison that is ready to run.

    Attributes:
        cross_validation: The data, and what trains on it.
        identity: Everything that the result depends on. Runs with the same identity share a folder.
        options: The options, as the summary and the report show them.
        features: Each party's preprocessing for the final model. It is empty if no model is to be saved.
        unverifiable: Why this run cannot be shown to be the same as a stored one, if that is so.
    """

    cross_validation: CrossValidation
    identity: Json
    options: Json
    features: dict[str, Features] = field(default_factory=dict)
    unverifiable: str | None = None


def setup_pima(spec: PimaSpec) -> ComparisonSetup:
    """Prepare the comparison on the Pima data."""
    table = load_pima()
    columns = partition_columns(table.drop(columns=LABEL), spec, LABEL)
    spec = spec.model_copy(update={"columns": columns})
    frames = {party: table[names] for party, names in columns.items()}
    cohort = Cohort("pima", frames, LABEL, BinaryClassification(("0", "1")), table[LABEL].to_numpy(), standardized)
    widths = {party: len(names) for party, names in columns.items()}

    options = spec.model_dump()
    defaults = PimaSpec.build({"protocol": spec.protocol}).model_dump()
    identity = {name: options[name] for name in _PIMA_IDENTITY}
    identity |= {name: value for name, value in options.items() if value != defaults[name]}
    identity["data fingerprint"] = sha256({"table": table.to_numpy(float)})[:16]
    return ComparisonSetup(CrossValidation(spec, cohort, widths), identity, options)


def setup_tables(tables: TableSources, spec: TableSpec, study_cache: Cache | None = None) -> ComparisonSetup:
    """Prepare a comparison on the user's tables.

    The runs of a study share a cache, so that they all have the tables as they were read at its start.
    """
    cache = study_cache or Cache()
    cohort = cache(repr((tables, spec.loading_options())), partial(load_cohort, tables, spec))
    if spec.bounds and cohort.task.classes:
        raise InputError(
            f'--bounds are for numbers, and "{cohort.label}" has classes. Add --task regression, or drop them.'
        )
    models = [*cohort.frames, CENTRALIZED]
    encoders = cache.anew(repr((spec.encoder, models)), partial(load_encoders, spec.encoder, models))
    spec = spec.sized(len(cohort.labels)).model_copy(update={"clients": len(cohort.frames)})

    features = {party: Features.fit(frame) for party, frame in cohort.frames.items()}
    if not any(preprocessing.width for preprocessing in features.values()):
        raise InputError(
            "Every column is constant, empty or like an ID, so there is nothing to learn from. Add others."
        )
    # A party with no usable column still has one input.
    widths = {party: max(preprocessing.width, 1) for party, preprocessing in features.items()}
    pooled_width = sum(preprocessing.width for preprocessing in features.values())

    options = spec.model_dump() | {"encoder": {name: encoder.name for name, encoder in encoders.items()}}
    encoder_digests = _check_encoders(encoders, widths | {CENTRALIZED: pooled_width}, spec)
    identity = options | {"encoder": encoder_digests, "data fingerprint": cohort.fingerprint()}
    unverifiable = next((encoder.why_no_digest for encoder in encoders.values() if not encoder.digest), None)
    if unverifiable and study_cache:
        # A study finds its runs by their identity alone, so these get one that no earlier study has used.
        identity["attempt"] = cache.pinned(("attempt", repr(options["encoder"])), partial(secrets.token_hex, 8))
        unverifiable = None
    return ComparisonSetup(CrossValidation(spec, cohort, widths, encoders), identity, options, features, unverifiable)


def _check_encoders(encoders: Mapping[str, UserEncoder], widths: Mapping[str, int], spec: TableSpec) -> Json:
    """Build each of the user's encoders in the sizes that training needs, and return what identifies it."""
    digests = {}
    for name, encoder in encoders.items():
        digests[name] = {"source": encoder.digest, "weights": encoder.weights_digest(widths[name], spec.embedding)}
        if spec.private and name != CENTRALIZED:
            encoder.check(widths[name], spec.private_embedding)
    return digests
