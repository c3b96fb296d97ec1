"""FedAdam (Reddi et al., 2021)."""

from pydantic import Field

from .fedadagrad import FedAdagrad


class FedAdam(FedAdagrad):
    """The server applies the mean update by Adam. Flower corrects its bias with round + 1, which the paper does not."""

    name = "fedadam"
    colour = "#AA4499"
    flower_class = "FedAdam"

    beta_1: float = Field(0.9, ge=0, lt=1)
    beta_2: float = Field(0.99, ge=0, lt=1)
