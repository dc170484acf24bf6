"""A checkpoint as a method."""

import hashlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from sklearn.pipeline import Pipeline

from gistbench.estimator import PREDICTION_VERSION
from gistbench.harness.methods.method import SEED, Method, Options
from gistbench.models.card import count_parameters, read_card
from gistbench.models.catalogue import locate_checkpoint
from gistbench.tables.cleaning import ColumnCleaner

# Parameters of `GistClassifier` that say where it finds its weights and does its work, and not what it predicts.
NOT_IN_KEY = ("model", "device", "verbose")


@dataclass(frozen=True, kw_only=True)
class Pretrained(Method):
    parameters: dict[str, Any]
    # Read once: a worker may have no such file, and a trainer may replace it while the run goes on.
    weights: bytes = field(repr=False)

    def build(self) -> Pipeline:
        from gistbench.estimator.classifier import GistClassifier

        return Pipeline([("columns", ColumnCleaner()), ("classifier", GistClassifier(**self.parameters))])

    def unpack(self, folder: Path) -> Self:
        path = folder / f"{self.digest}.safetensors"
        path.write_bytes(self.weights)
        self.build()
        return replace(self, parameters=self.parameters | {"model": str(path)}, weights=b"")

    def code_versions(self) -> dict[str, int]:
        return super().code_versions() | {"prediction_version": PREDICTION_VERSION}


def pretrained(model: str, options: Options) -> Pretrained:
    from gistbench.estimator.classifier import GistClassifier

    path = locate_checkpoint(model)
    card, weights = read_card(path), path.read_bytes()
    parameters = GistClassifier(model, device=options.device, random_state=SEED).get_params()
    if options.members is not None:
        parameters["n_estimators"] = options.members
    settings = {"kind": "checkpoint", "weights": hashlib.sha256(weights).hexdigest()}
    return Pretrained(
        parameters=parameters,
        weights=weights,
        settings=settings | {name: value for name, value in parameters.items() if name not in NOT_IN_KEY},
        device=options.device,
        card=asdict(card),
        n_parameters=count_parameters(path),
    )
