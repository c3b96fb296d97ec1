from math import prod

from torch import nn


def tiny(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(prod(shape), 6), nn.Tanh(), nn.Linear(6, classes))
