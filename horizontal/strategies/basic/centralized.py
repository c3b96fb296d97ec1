"""The baseline in which all data is pooled."""

from .local import Local


class Centralized(Local):
    """One client holds everyone's rows, and trains alone."""

    name = "centralized"
    colour = "black"
    pools_data = True
