"""Where a suite's datasets are read from: the package, a folder of the user's, or the dataset store."""

import difflib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from gistbench.harness.data.dataset import Dataset
from gistbench.harness.data.dataset_store import is_stored, read_stored, store_dataset, store_folder
from gistbench.harness.data.records import DamagedFileError
from gistbench.harness.data.suites.suite import Reader, Suite

logger = logging.getLogger(__name__)


class Source:
    """The chosen datasets of a suite, loaded one at a time so that only one is in memory."""

    def __init__(self, suite: Suite, folder: Path | None = None, chosen: Sequence[str] | None = None) -> None:
        self.suite = suite
        self.names = list(dict.fromkeys(chosen or suite.official_splits))
        if unknown := [name for name in self.names if name not in suite.official_splits]:
            near = difflib.get_close_matches(unknown[0], suite.official_splits)
            choices = f"{'Near matches' if near else 'Choose from'}: {', '.join(near or suite.official_splits)}"
            raise ValueError(f"{suite.name} has no dataset {unknown[0]!r}. {choices}.")
        self._readers: Mapping[str, Reader] = {}
        if folder is not None:
            self._use_folder(folder.expanduser(), all_needed=bool(chosen))

    def has(self, name: str) -> bool:
        """False for a dataset that `load` would have to download."""
        return name in self._readers or not self.suite.remote or is_stored(self.suite.name, name)

    def load(self, name: str) -> Dataset:
        if name in self._readers:
            return self._readers[name]()
        if not self.has(name):
            _download(self.suite, name)
        return read_stored(self.suite.name, name) if self.suite.remote else self.suite.obtain(name)

    def _use_folder(self, folder: Path, all_needed: bool) -> None:
        if self.suite.find_local is None:
            raise ValueError(f"{self.suite.name} is not read from a folder. Name the suite that {folder} holds.")
        remedy = f"Give {self.suite.layout}; or give none, to download the suite."
        if not folder.exists():
            raise FileNotFoundError(f"There is no folder {folder}.\n{remedy}")
        self._readers = self.suite.find_local(folder)
        absent = [name for name in self.names if name not in self._readers]
        if absent and all_needed:
            raise FileNotFoundError(f"{folder} does not hold {absent[0]}.\n{remedy}")
        if absent == self.names:
            raise FileNotFoundError(f"{folder} holds no dataset of {self.suite.name}, such as {absent[0]}.\n{remedy}")
        self.names = [name for name in self.names if name in self._readers]
        if absent:
            total = len(self.suite.official_splits)
            logger.info("%s holds %d of the %d datasets of %s.", folder, len(self.names), total, self.suite.name)


def fetch(suite: Suite, folder: Path | None = None, chosen: Sequence[str] | None = None) -> None:
    """Fill the dataset store: with every dataset in `folder`, or else by downloading what is missing or damaged."""
    source = Source(suite, folder, chosen)
    if not suite.remote:
        logger.info("%s is part of the package; there is nothing to fetch.", suite.name)
        return
    for name in source.names:
        if folder is not None:
            store_dataset(suite.name, source.load(name), source="folder")
            continue
        try:
            source.load(name)
        except DamagedFileError:
            logger.warning("The stored copy of %s is damaged.", name)
            _download(suite, name)
    stored = sum(is_stored(suite.name, name) for name in suite.official_splits)
    logger.info("%d of %d datasets are in %s.", stored, len(suite.official_splits), store_folder(suite.name))


def _download(suite: Suite, name: str) -> None:
    logger.info("Downloading %s.", name)
    try:
        dataset = suite.obtain(name)
    except ConnectionError as error:
        remedy = "Try again."
        if suite.find_local:
            remedy += f" Or use a local copy: run with --data DIR, or `gistbench fetch {suite.name} --from DIR`."
        if stored := [other for other in suite.official_splits if is_stored(suite.name, other)]:
            remedy += f" The {len(stored)} datasets already fetched need no network; name them with --datasets."
        raise ConnectionError(f"{error}\n{remedy}") from error
    store_dataset(suite.name, dataset, source="download")
