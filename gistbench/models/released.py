"""The openly licensed checkpoints of the reference packages, fetched and converted on first use.

TabPFN's are left out on purpose: their licence forbids most uses.
"""

import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gistbench._downloads import download_from_hub
from gistbench._files import cache_folder

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Release:
    arch: str
    repository: str
    filename: str
    revision: str
    sha256: str


RELEASES = {
    "released-tabicl": Release(
        "tabicl",
        "jingang/TabICL",
        "tabicl-classifier-v2-20260212.ckpt",
        revision="4dcd344ece2c00be9e831fdd35bed57b5ad83e19",
        sha256="bdc7dbd5e4ff21f8f0456fcf90c6b7cdf72dbea960f2d05b19bec19f9b3d4ed0",
    ),
    "released-tabswift": Release(
        "tabswift",
        "LAMDA-Tabular/TabSwift",
        "swift.ckpt",
        revision="b829456edb7c41ad93a2851a8df245db362e1c83",
        sha256="16e324177be2ab9e2bac15e5edf7867329e6595e134a5c4c9b6d79d3b657b363",
    ),
}


def cached_path(name: str) -> Path:
    return cache_folder() / "models" / f"{name}.safetensors"


def released_checkpoint(name: str) -> Path:
    path = cached_path(name)
    if not path.is_file():
        from filelock import FileLock

        from gistbench.models.checkpoint import save_checkpoint
        from gistbench.models.conversion import convert, require_safe_unpickler

        require_safe_unpickler()
        path.parent.mkdir(parents=True, exist_ok=True)
        # The workers of one search or benchmark all arrive at once.
        with FileLock(path.with_suffix(".lock")), tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
            if not path.is_file():
                save_checkpoint(path, *convert(_download(name, Path(folder))))
    return path


def _download(name: str, folder: Path) -> Path:
    release = RELEASES[name]
    target = folder / release.filename
    logger.info("Fetching %s from %s on the Hugging Face Hub.", release.filename, release.repository)
    try:
        download_from_hub(release.repository, release.revision, release.filename, target, release.sha256, "model")
    except ConnectionError as error:
        raise ConnectionError(
            f"{error}\nCheck the network, or get the file another way and run: "
            f"gistbench models import {release.filename} --output {cached_path(name)}"
        ) from error
    return target
