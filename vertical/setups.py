"""What a spec and its data stand for, with everything checked before anything trains."""

from functools import partial
from typing import NamedTuple

from ..datasets.pima import LABEL, load_pima, standardized
from ..datasets.tables.features.encoder import Features
from ..shared.arrays import sha256
from ..shared.cache import Cache
from ..shared.errors import InputError
from ..shared.storage.run_folder import MANIFEST, Json, RunFolder
from .data.cohort import Cohort
from .data.loading import deal, gather
from .data.sources import TableSources
from .evaluation.comparison import CrossValidation
from .inference.saved import MODEL, PREDICTIONS
from .pima_spec import PimaSpec
from .spec import CENTRALIZED, TableSpec
from .splitnn.networks import load_encoders
from .target import Target

# The others count only where they are changed, so that a new option leaves older folders able to go on.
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
_READING = ("id", "label", "task", "header", "categorical", "drop", "min_overlap", "columns", "clients")


class Setup(NamedTuple):
    """`identity` is what makes two comparisons the same. `features` are the final model's, if there is to be one."""

    contest: CrossValidation
    identity: Json
    options: Json
    features: dict[str, Features]


def on_pima(spec: PimaSpec) -> Setup:
    table = load_pima()
    columns = deal(table.drop(columns=LABEL), spec, LABEL)
    spec = spec.model_copy(update={"columns": columns})
    options = spec.model_dump()
    usual = PimaSpec.build({"protocol": spec.protocol}).model_dump()
    identity = {name: options[name] for name in _PIMA_IDENTITY}
    identity |= {name: value for name, value in options.items() if value != usual[name]}
    identity["data fingerprint"] = sha256({"table": table.to_numpy(float)})[:16]
    frames = {party: table[names] for party, names in columns.items()}
    cohort = Cohort("pima", frames, LABEL, Target("binary", ("0", "1")), table[LABEL].to_numpy(), standardized)
    widths = {party: len(names) for party, names in columns.items()}
    return Setup(CrossValidation(spec, cohort, widths), identity, options, {})


def on_tables(tables: TableSources, spec: TableSpec, cache: Cache | None = None) -> Setup:
    """The runs of a study share a `cache`, so that all have the tables as they were read at its start."""
    if spec.out and not RunFolder(spec.out).has(MANIFEST):
        for name in filter(RunFolder(spec.out).has, (MODEL, PREDICTIONS)):
            raise InputError(f"{spec.out} is not a run folder, yet holds {name}. Choose another --out.")
    given = [(name, getattr(spec, name)) for name in _READING if name in spec.model_fields_set]
    cohort = cache(repr((tables, given)), lambda: gather(tables, spec)) if cache else gather(tables, spec)
    if spec.bounds and cohort.target.classes:
        raise InputError(
            f'--bounds are for numbers, and "{cohort.label}" has classes. Add --task regression, or drop them.'
        )
    find = partial(load_encoders, spec.encoder, [*cohort.frames, CENTRALIZED])
    encoders = cache.anew(repr((spec.encoder, list(cohort.frames))), find) if cache else find()
    spec = spec.sized(len(cohort.labels)).model_copy(update={"clients": len(cohort.frames)})
    features = {party: Features.fit(frame) for party, frame in cohort.frames.items()}
    widths = {party: one.width for party, one in features.items()}
    if not any(widths.values()):
        raise InputError(
            "Every column is constant, empty or like an ID, so there is nothing to learn from. Add others."
        )
    widths[CENTRALIZED] = sum(widths.values())
    options = spec.model_dump() | {"encoder": {name: one.name for name, one in encoders.items()}}
    marks = {name: one.fingerprint(max(widths[name], 1), spec.embedding) for name, one in encoders.items()}
    for name in encoders.keys() & cohort.frames.keys() if spec.private else ():
        encoders[name].fingerprint(max(widths[name], 1), spec.private_embedding)  # Refuses one of a fixed width now.
    identity = options | {"encoder": marks, "data fingerprint": cohort.fingerprint()}
    contest = CrossValidation(spec, cohort, {party: max(widths[party], 1) for party in features}, encoders)
    return Setup(contest, identity, options, features)
