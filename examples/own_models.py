"""Two factories.

gistbench run --model examples/own_models.py:logistic --model examples/own_models.py:tabicl
"""

import os

from sklearn.base import ClassifierMixin
from sklearn.linear_model import LogisticRegression


def logistic() -> ClassifierMixin:
    """By default a classifier gets a standardised matrix with no gaps, so it needs no preprocessing of its own."""
    return LogisticRegression(max_iter=1000)


def tabicl(random_state: int, device: str) -> ClassifierMixin:
    """Needs `pip install tabicl`, which downloads its weights unless TABICL_CHECKPOINT names a file."""
    from tabicl import TabICLClassifier

    return TabICLClassifier(model_path=os.environ.get("TABICL_CHECKPOINT"), random_state=random_state, device=device)


# TabICL handles categories and gaps itself.
tabicl.takes = "frame"
