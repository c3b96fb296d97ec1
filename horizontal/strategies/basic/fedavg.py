"""FedAvg (McMahan et al., 2017)."""

from ..base import Strategy


class FedAvg(Strategy):
    """Clients train from the global weights, and the server averages the results, weighted by rows."""

    name = "fedavg"
    paper = "McMahan et al., Communication-Efficient Learning of Deep Networks from Decentralized Data, AISTATS 2017"
    key_settings = "local epochs; the fraction of clients"
    colour = "#0072B2"
