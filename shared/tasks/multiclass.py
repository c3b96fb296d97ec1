"""Classification into more than two classes, as `vertical` names it."""

from .classification import Classification


class MulticlassClassification(Classification):
    """`Classification`, under the name by which vertical runs tell it from their single-logit binary task."""

    kind = "multiclass"
