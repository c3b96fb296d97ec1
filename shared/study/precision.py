"""Choosing one floating-point precision for all runs of a study.

On its own, a run picks bf16 or fp32 from its model and its machine. Within a study that would confound the
comparisons, so the first command decides for all runs, and later commands keep what the stored runs have.
"""

from collections.abc import Callable, Mapping

from ..errors import InputError
from ..options import RunOptions
from .adapter import RunAdapter
from .outcomes import RunOutcomes


def choose_precisions(
    adapter: RunAdapter,
    specs: Mapping[str, RunOptions],
    outcomes: RunOutcomes,
    all_prefer_bf16: Callable[[list[RunOptions]], bool],
    *,
    is_axis: bool,
) -> dict[str, str]:
    """Return the precision of each run: bf16 if every run would choose it by itself, and otherwise fp32.

    Args:
        adapter: The adapter of the study's runs.
        specs: The spec of every run that the study may need, by name.
        outcomes: What the study's folder holds so far.
        all_prefer_bf16: Asks a machine on which the runs will execute.
        is_axis: Whether the study compares precisions. Then the runs that ask for fp32 do not decide for the others.
    """
    bf16_allowed = [run for run, spec in specs.items() if adapter.allows_bf16(spec)]
    must_be_fp32 = not bf16_allowed or (len(bf16_allowed) < len(specs) and not is_axis)
    stored = {outcomes.precision(run) for run in bf16_allowed} - {None}

    if stored == {"bf16"} and must_be_fp32:
        raise InputError(
            "The runs in this study's folder trained in bf16, and the new cells ask for fp32. "
            "Choose another --out, and all will train in fp32."
        )
    if stored:
        use_bf16 = stored == {"bf16"}
    elif must_be_fp32:
        use_bf16 = False
    else:
        use_bf16 = all_prefer_bf16([specs[run] for run in bf16_allowed])
    return dict.fromkeys(specs, "fp32") | dict.fromkeys(bf16_allowed, "bf16" if use_bf16 else "fp32")
