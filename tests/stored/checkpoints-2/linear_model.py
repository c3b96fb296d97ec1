from torch import nn


def linear(shape, classes):
    return nn.Linear(shape[0], classes)
