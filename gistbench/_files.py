"""Where downloads and indexes are kept, and how any file of ours is written."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gistbench._errors import UserError


def cache_folder() -> Path:
    """`GISTBENCH_CACHE`, or else `gistbench` in the user's cache. The folder may not exist yet."""
    if chosen := os.environ.get("GISTBENCH_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gistbench"


def code_digest(*packages: Path) -> str:
    """Changes with any edit to the Python files in these folders."""
    source = b"".join(file.read_bytes() for package in packages for file in sorted(package.rglob("[!.]*.py")))
    return hashlib.sha256(source).hexdigest()[:12]


def write_atomically(path: Path, content: bytes) -> None:
    """Safe against a kill, a full disk, and another process that writes the same path."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(f"Could not write {path}: {error.strerror}.") from error


def write_output(path: Path, content: bytes) -> None:
    """For a path that the user named. A link is followed, and a pipe or a device is written to, never replaced."""
    if path.exists() and not path.is_file():
        path.write_bytes(content)
    else:
        write_atomically(path.resolve() if path.is_symlink() else path, content)


@contextmanager
def lock_folder(folder: Path, user: str) -> Iterator[None]:
    """Make the folder that `--out` names, and keep out any other `user`, such as "trainer", until the block ends."""
    from filelock import FileLock, Timeout

    if folder.is_file():
        raise UserError(f"{folder} is a file. Give --out a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise OSError(f"Another {user} is using {folder}. Wait for it, or choose another --out.") from None
    with lock:
        yield


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_format(found: int, newest: int, holder: object, kind: str = "") -> None:
    """Refuse what a later release stored. `holder` is the file or object, and `kind` a word such as "checkpoint"."""
    if found > newest:
        version = f"{kind} format {found}".strip()
        raise UserError(f"{holder} has {version}, newer than this gistbench reads. Upgrade it.")
