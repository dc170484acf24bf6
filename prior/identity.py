"""Which prior this is. A recipe records it, so that models from before and after a change are never matched."""

import hashlib
from functools import cache
from pathlib import Path

# Digests of source that draws the very tasks of the first release. tests/prior/test_identity.py holds both ends: that
# today's source is listed, and that its tasks are still those. A change to the tasks belongs behind an option.
RELEASED_DRAWS = {
    "b74d7da7fd0d",
    "13d18cc791ea",
    "1065d1148da6",
    "aa2ca5d41b65",
}


@cache
def source_digest() -> str:
    folder, digest = Path(__file__).parent, hashlib.sha256()
    for name in sorted(file.relative_to(folder).as_posix() for file in folder.rglob("[!.]*.py")):
        if not name.startswith(("audit/", "identity.py")):
            digest.update((folder / name).read_text(encoding="utf-8").encode())
    return digest.hexdigest()[:12]


def prior_code(digest: str | None) -> str | None:
    """What a recipe holds for the prior of this digest: None for the released one."""
    return None if digest in RELEASED_DRAWS else digest
