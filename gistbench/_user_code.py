"""A function or class in a user's own Python file: loading it, and telling when its code has changed."""

import ast
import hashlib
import importlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from gistbench._errors import UserError

_OUR_PACKAGES = ("gistbench", "prior", "training", "analysis")


@dataclass(frozen=True)
class UserCode:
    """The code is read once: a worker may have no such file, and it may be edited while a run goes on."""

    path: Path
    name: str
    source: bytes = field(repr=False)
    # The user's own modules that the file imports, directly or not, as (dotted name, source) in order of name.
    imported: tuple[tuple[str, bytes], ...] = field(repr=False)

    @classmethod
    def read(cls, target: str) -> Self:
        """From `file.py:name`. Nothing is run yet."""
        location, _, name = target.rpartition(":")
        if not location or not name.isidentifier():
            raise UserError(f"{target!r} names nothing in a file. Write it as file.py:name.")
        if not (path := Path(location).expanduser().resolve()).is_file():
            raise UserError(f"There is no Python file {location}, for {target}.")
        return cls(path, name, path.read_bytes(), own_imports(path))

    @property
    def content(self) -> bytes:
        """All the code, for digests. Of a file that imports none of the user's modules, this is the file's bytes."""
        return self.source + b"".join(b"\0%s\0%s" % (name.encode(), source) for name, source in self.imported)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content + self.name.encode()).hexdigest()[:16]

    def load(self) -> Any:
        try:
            module = _run(self.path, self.source, self.imported)
        except (Exception, SystemExit) as error:
            raise UserError(f"{self.path} could not be loaded: {type(error).__name__}: {error}") from error
        if not callable(found := getattr(module, self.name, None)):
            raise UserError(f"{self.path} has no function or class {self.name!r}.")
        return found


@cache
def _run(path: Path, source: bytes, imported: tuple[tuple[str, bytes], ...]) -> ModuleType:
    # Last, so that the file finds its neighbours and none of them hides an installed package.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    importlib.invalidate_caches()
    module = ModuleType(f"gistbench_factory_{hashlib.sha256(source).hexdigest()[:8]}")
    module.__file__ = str(path)
    # Dataclasses and pickle look a class's module up by name.
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), vars(module))
    return module


def own_imports(path: Path) -> tuple[tuple[str, bytes], ...]:
    """Found by reading, not by running, so that an import inside a function counts too."""
    found: dict[str, bytes] = {}
    pending = list(_imported_names(path.read_bytes(), package=""))
    while pending:
        name = pending.pop()
        if name not in found and (file := _own_file(name, path.parent)) is not None:
            found[name] = file.read_bytes()
            pending += _imported_names(found[name], name if file.stem == "__init__" else name.rpartition(".")[0])
    return tuple(sorted(found.items()))


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    """Every dotted name that an import statement may load, with the packages above it."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # Running the file reports it.
        return
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = []
            if isinstance(node, ast.ImportFrom):
                base = [*(package.rsplit(".", node.level - 1)[:1] if node.level else []), node.module or ""]
            for alias in node.names:
                parts = ".".join(filter(None, [*base, alias.name])).split(".")
                yield from (".".join(parts[:length]) for length in range(1, len(parts) + 1))


def _own_file(name: str, folder: Path) -> Path | None:
    """The source of a module that is neither Python's, nor ours, nor a release installed from a package."""
    parts, places = name.split("."), [*sys.path, str(folder)]
    if parts[0] in sys.stdlib_module_names or parts[0] in _OUR_PACKAGES:
        return None
    for part in parts:
        if (spec := PathFinder.find_spec(part, places)) is None:
            return None
        places = list(spec.submodule_search_locations or [])
    file = Path(spec.origin or "") if spec else Path()
    return file if file.suffix == ".py" and not {"site-packages", "dist-packages"} & set(file.parts) else None
