"""The openly licensed checkpoints of the reference packages, fetched and converted on first use.

TabPFN's are left out on purpose: their licence forbids most uses.
"""

import logging
from dataclasses import dataclass
from pathlib import Path

from gistbench._files import cache_folder

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Release:
    arch: str
    repository: str
    filename: str


RELEASES = {
    "released-tabicl": Release("tabicl", "jingang/TabICL", "tabicl-classifier-v2-20260212.ckpt"),
    "released-tabswift": Release("tabswift", "LAMDA-Tabular/TabSwift", "swift.ckpt"),
}


def cached_path(name: str) -> Path:
    return cache_folder() / "models" / f"{name}.safetensors"


def released_checkpoint(name: str) -> Path:
    path = cached_path(name)
    if not path.is_file():
        from filelock import FileLock

        from gistbench.models.checkpoint import save_checkpoint
        from gistbench.models.conversion import convert

        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # The workers of one search or benchmark all arrive at once.
            if not path.is_file():
                save_checkpoint(path, *convert(_download(name)))
    return path


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    release = RELEASES[name]
    logger.info("Fetching %s from %s on the Hugging Face Hub.", release.filename, release.repository)
    try:
        return Path(hf_hub_download(release.repository, release.filename))
    except Exception as error:  # It lets through the errors of its HTTP library, which differs between its versions.
        raise OSError(
            f"Could not fetch {release.filename} from {release.repository} on the Hugging Face Hub "
            f"({type(error).__name__}).\nCheck the network, or get the file another way and run: "
            f"gistbench models import {release.filename} --output {cached_path(name)}"
        ) from error
