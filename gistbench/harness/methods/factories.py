"""A user's `file.py:factory` or `module:factory` as a method. `docs/methods.md` states the contract."""

import ast
import contextlib
import hashlib
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from gistbench._errors import UserError
from gistbench._files import file_checksum
from gistbench._targets import CLASSES, QUANTITY, TASK_NAMES, TargetKind
from gistbench._user_code import UserCode, syntax_nodes
from gistbench.harness.methods.hardware import resolve_device
from gistbench.harness.methods.method import SEED, Method, Options, installed_versions, pipeline
from gistbench.tables.cleaning import ColumnCleaner
from gistbench.tables.standard import standard_table

# Part of the key of every factory's result: raise it when what a classifier is given changes.
CONTRACT_VERSION = 1
MAX_ONE_HOT_LEVELS = 32
WEIGHTS_SUFFIXES = (".bin", ".ckpt", ".joblib", ".npy", ".npz", ".onnx", ".pkl", ".pt", ".pth", ".safetensors")


def _to_matrix() -> ColumnTransformer:
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    levels = OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=MAX_ONE_HOT_LEVELS, sparse_output=False)
    return ColumnTransformer(
        [("numbers", numbers, make_column_selector(dtype_exclude="category"))], remainder=levels, sparse_threshold=0
    )


# The values of `factory.takes`, and the steps that come before the classifier for each.
PREPARATIONS: dict[str, Callable[[], list[tuple[str, Any]]]] = {
    "matrix": lambda: [("columns", ColumnCleaner()), ("matrix", _to_matrix())],
    "frame": lambda: [("columns", ColumnCleaner())],
    "raw": lambda: [("columns", FunctionTransformer(standard_table))],
}


@dataclass(frozen=True, kw_only=True)
class Factory(Method):
    code: UserCode
    remedy = "A classifier has predict_proba, and a regressor predict. A factory with a parameter `task` can make both."

    def build(self, kind: TargetKind = CLASSES) -> Pipeline:
        factory = self.code.load()
        if (takes := getattr(factory, "takes", "matrix")) not in PREPARATIONS:
            raise UserError(f"{self.code.name}.takes is {takes!r}, and must be one of: {', '.join(PREPARATIONS)}.")
        asked = inspect.signature(factory).parameters
        arguments: dict[str, Any] = {"random_state": SEED} if "random_state" in asked else {}
        if "device" in asked:
            arguments["device"] = resolve_device(self.device)
        if _takes_task(factory):
            arguments["task"] = TASK_NAMES[kind]
        estimator = factory(**arguments)
        for name, value in _parameters(estimator).items():
            if name.rpartition("__")[2] == "random_state" and value is None:
                estimator.set_params(**{name: SEED})
        return pipeline(kind, PREPARATIONS[takes](), estimator)

    def unpack(self, folder: Path) -> Self:
        self.code.load()
        return self

    def code_versions(self) -> dict[str, int]:
        return super().code_versions() | {"contract_version": CONTRACT_VERSION}


def factory(name: str, options: Options) -> Factory:
    """Runs the user's file and calls the factory, so that a mistake in either stops the run at once."""
    home, _, function = name.rpartition(":")
    is_file = home.endswith(".py")
    if is_file and not Path(home).expanduser().is_file():
        raise FileNotFoundError(f"There is no file {home}, for the model {name}.")
    code = UserCode.read(name) if is_file else UserCode.of_module(home, function)
    draft = Factory(code=code, settings={})
    try:
        with contextlib.redirect_stdout(sys.stderr):
            loaded = code.load()
            made = [draft.build(kind)[-1] for kind in TASK_NAMES if kind == CLASSES or _takes_task(loaded)]
            kinds = tuple(dict.fromkeys(map(_kind_of, made)))
    except (Exception, SystemExit) as error:
        cause = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        raise UserError(f"Could not make a model of {name}: {cause}") from error
    parameters = {"": made[0]} | _parameters(made[0])
    for regressor in made[1:]:
        parameters |= {f"regressor {name}": value for name, value in ({"": regressor} | _parameters(regressor)).items()}
    packages = {type(value).__module__.partition(".")[0] for value in parameters.values() if hasattr(value, "fit")}
    providers = metadata.packages_distributions()
    settings = {
        "kind": "factory",
        "function": function,
        "source": hashlib.sha256(code.content if is_file else _module_content(home, code)).hexdigest(),
        "takes": getattr(loaded, "takes", "matrix"),
        "parameters": {name or "class": _plain(value) for name, value in parameters.items()},
    }
    if weights := _weights_files(code, loaded, list(parameters.values())):
        settings["weights"] = [file_checksum(file) for file in weights]
    return replace(
        draft,
        settings=settings,
        kinds=kinds,
        libraries=installed_versions(sorted({name for package in packages for name in providers.get(package, [])})),
        device=options.device if "device" in inspect.signature(loaded).parameters else "cpu",
    )


def _takes_task(factory: Any) -> bool:
    """A parameter of that name with a default of another sort is the user's own."""
    parameter = inspect.signature(factory).parameters.get("task")
    return parameter is not None and parameter.default in (parameter.empty, *TASK_NAMES.values())


def _kind_of(estimator: Any) -> TargetKind:
    """A classifier without probabilities, such as a plain SVC, must not pass for a regressor."""
    is_tagged = isinstance(estimator, BaseEstimator)
    if hasattr(estimator, "fit"):
        if hasattr(estimator, "predict_proba") and not (is_tagged and is_regressor(estimator)):
            return CLASSES
        if hasattr(estimator, "predict") and not (is_tagged and is_classifier(estimator)):
            return QUANTITY
    raise TypeError(f"it returned a {type(estimator).__name__}, which lacks fit or predict_proba, and is no regressor")


def _module_content(module: str, code: UserCode) -> bytes:
    file = getattr(importlib.import_module(module), "__file__", None)
    others = (each.source for each in code.imported if each.name != module)
    return (Path(file).read_bytes() if file else module.encode()) + b"".join(others)


def _weights_files(code: UserCode, factory: Any, parameters: list[Any]) -> list[Path]:
    """Those that `factory.files` lists; or else those that the classifier holds the path of, or that the code names."""
    if hasattr(factory, "files"):
        listed = [factory.files] if isinstance(factory.files, str | Path) else factory.files
        return [Path(name).expanduser() for name in listed]
    classifiers = [each for each in parameters if hasattr(each, "fit")]
    attributes = [value for each in classifiers for value in getattr(each, "__dict__", {}).values()]
    sources = [code.source, *(each.source for each in code.imported)]
    nodes = [node for source in sources for node in syntax_nodes(source)]
    values = [*parameters, *attributes, *(node.value for node in nodes if isinstance(node, ast.Constant))]
    names = [str(value) for value in values if isinstance(value, str | Path) and str(value).endswith(WEIGHTS_SUFFIXES)]
    files = [folder / Path(name).expanduser() for name in names for folder in (Path.cwd(), code.path.parent)]
    # Unlike `Path.is_file`, this takes a text that is too long to be a file's name.
    return list(dict.fromkeys(file.resolve() for file in files if os.path.isfile(file)))  # noqa: PTH113


def _parameters(classifier: Any) -> dict[str, Any]:
    return classifier.get_params(deep=True) if hasattr(classifier, "get_params") else {}


def _plain(value: Any) -> Any:
    """As JSON. Of an object only its class counts, since a `repr` may hold an address."""
    if isinstance(value, np.generic | np.ndarray):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Path) or (isinstance(value, float) and not np.isfinite(value)):
        return str(value)
    return value if value is None or isinstance(value, str | int | float) else type(value).__name__
