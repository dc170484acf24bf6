"""Fetch a file from Hugging Face, and say in a few words why a download failed."""

import os
import re
import tempfile
import textwrap
from pathlib import Path

from gistbench.harness.data.digests import file_checksum


def download_from_hub(repository: str, revision: str, file: str, target: Path, sha256: str | None = None) -> None:
    """`target` appears whole or not at all."""
    from huggingface_hub import hf_hub_download

    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
        try:
            path = hf_hub_download(
                repository,
                file,
                repo_type="dataset",
                revision=revision,
                local_dir=folder,
                endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/") or "https://huggingface.co",
                # Otherwise the client tries an unreachable host for minutes. A broken transfer is retried either way.
                force_download=True,
            )
            if sha256 and sha256 != file_checksum(Path(path)):
                raise ValueError("it does not have the published checksum")
        except Exception as error:  # It lets through the errors of its HTTP library, which differs between versions.
            raise ConnectionError(f"Could not download {file} of {repository} ({root_cause(error)}).") from error
        Path(path).replace(target)


def root_cause(error: BaseException) -> str:
    while (cause := error.__cause__ or error.__context__) is not None and not isinstance(error, TimeoutError):
        error = cause
    if isinstance(error, TimeoutError):
        return "no answer in time"
    # A whole address would leave no room for the reason.
    return textwrap.shorten(re.sub(r"(https?://[^/\s]+)[^\s']*", r"\1", str(error)), 200) or type(error).__name__
