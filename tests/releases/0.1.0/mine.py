from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression


def logistic():
    return LogisticRegression(max_iter=1000)


def frequencies():
    return DummyClassifier()


frequencies.takes = "raw"
