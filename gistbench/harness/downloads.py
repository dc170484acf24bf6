"""Fetch a file from Hugging Face, giving up on a silent server."""

import hashlib
import http.client
import os
import secrets
import urllib.request
from pathlib import Path

from tqdm import tqdm

SILENCE_LIMIT_S = 30.0


def download_from_hub(repository: str, revision: str, file: str, target: Path, sha256: str | None = None) -> None:
    """`target` appears whole or not at all. `HF_ENDPOINT` names a mirror, as it does for Hugging Face's own client."""
    endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    url = f"{endpoint}/datasets/{repository}/resolve/{revision}/{file}"
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        checksum = _copy(url, partial)
        if sha256 not in (None, checksum):
            raise ValueError("it does not have the published checksum")
        partial.replace(target)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise ConnectionError(f"Could not download {url} ({root_cause(error)}).") from error
    finally:
        partial.unlink(missing_ok=True)


def _copy(url: str, path: Path) -> str:
    request, checksum = urllib.request.Request(url, headers={"User-Agent": "gistbench"}), hashlib.sha256()
    with urllib.request.urlopen(request, timeout=SILENCE_LIMIT_S) as response, path.open("wb") as file:
        with tqdm(total=response.length, unit="B", unit_scale=True, disable=None, leave=False) as bar:
            while block := response.read(2**20):
                checksum.update(block)
                bar.update(file.write(block))
        # Read in blocks, a response that ends early raises nothing.
        if response.length:
            raise ValueError("it was cut short")
    return checksum.hexdigest()


def root_cause(error: BaseException) -> str:
    while (cause := error.__cause__ or error.__context__) is not None and not isinstance(error, TimeoutError):
        error = cause
    if isinstance(error, TimeoutError):
        return f"no answer for {SILENCE_LIMIT_S:g} s"
    return " ".join(str(error).split())[:120] or type(error).__name__
