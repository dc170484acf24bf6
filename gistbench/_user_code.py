"""A function or class in a user's own Python file: loading it, and telling when its code has changed."""

import ast
import atexit
import gc
import hashlib
import importlib
import inspect
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple, Self

from gistbench._errors import UserError

_OUR_PACKAGES = ("gistbench", "prior", "training", "analysis")
_INSTALLED = {"site-packages", "dist-packages"}


class OwnModule(NamedTuple):
    """A module of the user's: neither Python's, nor ours, nor a release installed from a package."""

    name: str
    file: Path
    source: bytes


@dataclass(frozen=True)
class UserCode:
    """The code is read once: a worker may have no such file, and it may be edited while a run goes on."""

    path: Path
    name: str
    source: bytes = field(repr=False)
    # What the file imports, directly or not, in order of name.
    imported: tuple[OwnModule, ...] = field(repr=False)

    @classmethod
    def read(cls, target: str, has_run: bool = False) -> Self:
        """From `file.py:name`. Only code that changes `sys.path` is run already, to learn where its modules are."""
        location, _, name = target.rpartition(":")
        if not location or not name.isidentifier():
            raise UserError(f"{target!r} names nothing in a file. Write it as file.py:name.")
        if not (path := Path(location).expanduser().resolve()).is_file():
            raise UserError(f"There is no Python file {location}, for {target}.")
        source = path.read_bytes()
        code = cls(path, name, source, _own_imports(source, path.parent))
        if has_run or b"sys.path" not in code.content:
            return code
        with redirect_stdout(sys.stderr):
            code.load()
        return cls(path, name, source, _own_imports(source, path.parent))

    @classmethod
    def of_module(cls, module: str, name: str) -> Self:
        """For `module:name`: as if a file in the working directory imported that name."""
        source = f"from {module} import {name}".encode()
        return cls(Path.cwd() / module, name, source, _own_imports(source, Path.cwd()))

    @property
    def content(self) -> bytes:
        """All the code, for digests. Of a file that imports none of the user's modules, this is the file's bytes."""
        return self.source + b"".join(b"\0%s\0%s" % (each.name.encode(), each.source) for each in self.imported)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content + self.name.encode()).hexdigest()[:16]

    def takes(self, argument: str) -> bool:
        parameters = inspect.signature(self.load()).parameters
        return argument in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())

    def load(self) -> Any:
        # The command line's quick exit would not flush a file that this code leaves open.
        atexit.unregister(gc.freeze)
        _IMPORTER.offer(self.imported, self.path.parent)
        try:
            module = _run(self.path, self.source, self.imported)
        except (Exception, SystemExit) as error:
            sources = [self.source, *(each.source for each in self.imported)]
            names = {name for source in sources for name in _imported_names(source, package="")}
            files = [self.path.with_name(f"{name}.py") for name in _OUR_PACKAGES if name in names]
            remedy = "".join(
                f"\nRename {file}: gistbench has a package of that name." for file in files if file.exists()
            )
            raise UserError(f"{self.path} could not be loaded: {described(error)}{remedy}") from error
        sys.modules[module.__name__] = module
        if not callable(found := getattr(module, self.name, None)):
            raise UserError(f"{self.path} has no function or class {self.name!r}.")
        return found


def described(error: BaseException) -> str:
    """Its type and message, and the last line of the user's own code that led to it."""
    others = [Path(sysconfig.get_path("stdlib")), *(Path(__file__).parents[1] / package for package in _OUR_PACKAGES)]
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = Path(frame.f_code.co_filename)
        if file.suffix == ".py" and _INSTALLED.isdisjoint(file.parts) and not any(map(file.is_relative_to, others)):
            place = f" ({file.name}, line {line})"
    return f"{type(error).__name__}: {error}{place}"


class _Importer:
    """Makes `import` run the source that was read and digested, whatever is on the disk or was imported before."""

    def __init__(self) -> None:
        self.modules: dict[str, OwnModule] = {}
        # The names of the modules of each piece of code.
        self.families: set[frozenset[str]] = set()
        self.added_folders: set[str] = set()

    def offer(self, imported: tuple[OwnModule, ...], folder: Path) -> None:
        # Last, so that none of the file's neighbours hides an installed package.
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
            self.added_folders.add(str(folder))
        if imported and self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        self.families.add(frozenset(each.name for each in imported))
        changed = {each.name for each in imported if self.modules.get(each.name, each) != each}
        # Whole families go, since a module that did not change may hold on to one that did.
        for name in {name for family in self.families if family & changed for name in family}:
            parent, _, child = name.rpartition(".")
            sys.modules.pop(name, None)
            getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
        self.modules |= {each.name: each for each in imported}

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        if target is not None:  # `importlib.reload` asks for what is on the disk.
            return None
        if own := self.modules.get(name):
            return spec_from_file_location(name, own.file, loader=_SourceAsRead(name, str(own.file)))
        is_folder = any(other.startswith(f"{name}.") for other in self.modules)
        return ModuleSpec(name, None, is_package=True) if is_folder and not PathFinder.find_spec(name, path) else None


class _SourceAsRead(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return compile(_IMPORTER.modules[fullname].source, self.path, "exec")


_IMPORTER = _Importer()


@cache
def _run(path: Path, source: bytes, imported: tuple[OwnModule, ...]) -> ModuleType:
    module = ModuleType(f"gistbench_factory_{hashlib.sha256(source).hexdigest()[:8]}")
    module.__file__ = str(path)
    # Dataclasses and pickle look a class's module up by name.
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), vars(module))
    return module


def _own_imports(source: bytes, folder: Path) -> tuple[OwnModule, ...]:
    """Found by reading, not by running, so that an import inside a function counts too."""
    importlib.invalidate_caches()
    # The folder of a file that was loaded earlier may have modules of the same names.
    places = [place for place in sys.path if sys.path.count(place) > (place in _IMPORTER.added_folders)]
    found: dict[str, OwnModule] = {}
    pending = list(_imported_names(source, package=""))
    while pending:
        name = pending.pop()
        if name not in found and (file := _own_file(name, [*places, str(folder)])) is not None:
            found[name] = OwnModule(name, file, file.read_bytes())
            pending += _imported_names(found[name].source, name if file.stem == "__init__" else name.rpartition(".")[0])
    return tuple(sorted(found.values()))


def syntax_nodes(source: bytes) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # Running the file reports it.
        return []


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    """Every dotted name that an import statement may load, with the packages above it."""
    for node in syntax_nodes(source):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = []
            if isinstance(node, ast.ImportFrom):
                base = [*(package.rsplit(".", node.level - 1)[:1] if node.level else []), node.module or ""]
            for alias in node.names:
                parts = ".".join(filter(None, [*base, alias.name])).split(".")
                yield from (".".join(parts[:length]) for length in range(1, len(parts) + 1))


def _own_file(name: str, places: list[str]) -> Path | None:
    parts = name.split(".")
    if parts[0] in sys.stdlib_module_names or parts[0] in (*_OUR_PACKAGES, "__main__"):
        return None
    spec = PathFinder.find_spec(parts[0], places) or _editable(parts[0])
    for part in parts[1:]:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
    file = Path(spec.origin or "") if spec else Path()
    return file.absolute() if file.suffix == ".py" and _INSTALLED.isdisjoint(file.parts) else None


def _editable(name: str) -> ModuleSpec | None:
    """After `pip install -e`, setuptools serves a project that has no `src` folder from a finder, not `sys.path`."""
    finders = [finder for finder in sys.meta_path if finder.__module__.startswith("__editable__")]
    return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
