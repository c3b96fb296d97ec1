"""Speed-ups of the training loops. Each gives the result of plain PyTorch, to rounding.

Nothing depends on them: the environment variable FLKIT_ACCELERATE=0 switches them all off.
"""

import os

SWITCHED_OFF = "FLKIT_ACCELERATE is 0."


def enabled() -> bool:
    """Return whether the speed-ups may be used."""
    return os.environ.get("FLKIT_ACCELERATE") != "0"
