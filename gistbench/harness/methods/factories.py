"""A user's `file.py:factory` or `module:factory` as a method. `docs/methods.md` states the contract."""

import contextlib
import hashlib
import importlib
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from gistbench.harness.data.dataset import standard_table
from gistbench.harness.methods.hardware import resolve_device
from gistbench.harness.methods.method import SEED, Method, Options, installed_versions
from gistbench.tables.cleaning import ColumnCleaner

# Part of the key of every factory's result: raise it when what a classifier is given changes.
CONTRACT_VERSION = 1
MAX_ONE_HOT_LEVELS = 32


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
    # A module's name, or a file's absolute path.
    home: str
    function: str
    # A file's content, read once: a worker may have no such file, and it may be edited while the run goes on.
    source: bytes | None = field(repr=False)

    def build(self) -> Pipeline:
        factory = self.load()
        if (takes := getattr(factory, "takes", "matrix")) not in PREPARATIONS:
            raise ValueError(f"{self.function}.takes is {takes!r}, and must be one of: {', '.join(PREPARATIONS)}.")
        asked = inspect.signature(factory).parameters
        arguments: dict[str, Any] = {"random_state": SEED} if "random_state" in asked else {}
        if "device" in asked:
            arguments["device"] = resolve_device(self.device)
        classifier = factory(**arguments)
        if not (hasattr(classifier, "fit") and hasattr(classifier, "predict_proba")):
            raise TypeError(f"it returned a {type(classifier).__name__}, which lacks fit or predict_proba")
        for name, value in _parameters(classifier).items():
            if name.rpartition("__")[2] == "random_state" and value is None:
                classifier.set_params(**{name: SEED})
        return Pipeline([*PREPARATIONS[takes](), ("classifier", classifier)])

    def load(self) -> Callable[..., Any]:
        # Last, so that a file can import its neighbours and none of them hides an installed package.
        if (folder := str(Path.cwd() if self.source is None else Path(self.home).parent)) not in sys.path:
            sys.path.append(folder)
        module = importlib.import_module(self.home) if self.source is None else _run_file(self.home, self.source)
        return getattr(module, self.function)

    def unpack(self, folder: Path) -> Self:
        self.load()
        return self

    def code_versions(self) -> dict[str, int]:
        return super().code_versions() | {"contract_version": CONTRACT_VERSION}


def factory(name: str, options: Options) -> Factory:
    """Runs the user's file and calls the factory once, so that a mistake in either stops the run at once."""
    home, _, function = name.rpartition(":")
    source = None
    if home.endswith(".py"):
        if not (path := Path(home).expanduser().resolve()).is_file():
            raise FileNotFoundError(f"There is no file {home}, for the model {name}.")
        home, source = str(path), path.read_bytes()
    draft = Factory(home=home, function=function, source=source, settings={})
    try:
        with contextlib.redirect_stdout(sys.stderr):
            loaded, classifier = draft.load(), draft.build()[-1]
    except (Exception, SystemExit) as error:
        raise ValueError(f"Could not make a model of {name}: {type(error).__name__}: {error}") from error
    if source is None and (file := getattr(sys.modules[home], "__file__", None)):
        source = Path(file).read_bytes()
    parameters = {"": classifier} | _parameters(classifier)
    packages = {type(value).__module__.partition(".")[0] for value in parameters.values() if hasattr(value, "fit")}
    providers = metadata.packages_distributions()
    settings = {
        "kind": "factory",
        "function": function,
        "source": hashlib.sha256(source or home.encode()).hexdigest(),
        "takes": getattr(loaded, "takes", "matrix"),
        "parameters": {name or "class": _plain(value) for name, value in parameters.items()},
    }
    return replace(
        draft,
        settings=settings,
        libraries=installed_versions(sorted({name for package in packages for name in providers.get(package, [])})),
        device=options.device if "device" in inspect.signature(loaded).parameters else "cpu",
    )


@cache
def _run_file(path: str, source: bytes) -> ModuleType:
    module = ModuleType(f"gistbench_factory_{hashlib.sha256(source).hexdigest()[:8]}")
    module.__file__ = path
    # Dataclasses and pickle look a class's module up by name.
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), vars(module))
    return module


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
