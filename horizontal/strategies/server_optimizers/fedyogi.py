"""FedYogi (Reddi et al., 2021)."""

from .fedadam import FedAdam


class FedYogi(FedAdam):
    """The server applies the mean update by Yogi, whose second moment changes more slowly than Adam's."""

    name = "fedyogi"
    colour = "#117733"
    flower_class = "FedYogi"
