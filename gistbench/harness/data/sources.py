"""Where a suite's datasets are read from: the package, a folder of the user's, or the dataset store.

The store keeps what was fetched in one Parquet layout, whatever its source. `docs/formats.md` describes the format.
"""

import difflib
import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from gistbench._errors import UserError
from gistbench._files import cache_folder, file_checksum, write_atomically
from gistbench._lists import MOST_DATASETS, listed
from gistbench.harness.data.dataset import Dataset
from gistbench.harness.data.non_iid import NonIidHandling
from gistbench.harness.data.records import DamagedFileError, read_record, write_record
from gistbench.harness.data.splits import Split
from gistbench.harness.data.suite import Reader, Suite
from gistbench.tables.standard import standard_table

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST = "dataset.json"


class Source:
    """The chosen datasets of a suite, loaded one at a time so that only one is in memory."""

    def __init__(self, suite: Suite, folder: Path | None = None, chosen: Sequence[str] | None = None) -> None:
        self.suite = suite
        self.names = list(dict.fromkeys(chosen or suite.official_splits))
        if unknown := [name for name in self.names if name not in suite.official_splits]:
            near = difflib.get_close_matches(unknown[0], suite.official_splits)
            choices = (
                f"{'Near matches' if near else 'Choose from'}: {listed(near or suite.official_splits, MOST_DATASETS)}"
            )
            raise UserError(suite.other_task_hint(unknown) or f"{suite.name} has no dataset {unknown[0]!r}. {choices}.")
        self._readers: Mapping[str, Reader] = {}
        if folder is not None:
            self._use_folder(folder.expanduser(), all_needed=bool(chosen))

    def has(self, name: str) -> bool:
        """False for a dataset that `load` would have to download."""
        return name in self._readers or not self.suite.remote or is_stored(self.suite.name, name)

    def load(self, name: str) -> Dataset:
        if name in self._readers:
            try:
                return self._readers[name]()
            except UserError:
                raise
            except (ValueError, TypeError) as error:  # What numpy and pandas say of files with the wrong content.
                raise UserError(f"The files of {name} cannot be read ({error}).\nGive {self.suite.layout}.") from error
        if not self.has(name):
            _download(self.suite, name)
        return read_stored(self.suite.name, name) if self.suite.remote else self.suite.obtain(name)

    def _use_folder(self, folder: Path, all_needed: bool) -> None:
        if self.suite.find_local is None:
            raise UserError(f"{self.suite.name} is not read from a folder. Name the suite that {folder} holds.")
        remedy = f"Give {self.suite.layout}; or give none, to download the suite."
        if not folder.exists():
            raise FileNotFoundError(f"There is no folder {folder}.\n{remedy}")
        self._readers = self.suite.find_local(folder)
        absent = [name for name in self.names if name not in self._readers]
        if absent and all_needed:
            raise FileNotFoundError(f"{folder} does not hold {absent[0]}.\n{remedy}")
        if absent == self.names:
            remedy = self.suite.other_task_hint(self._readers) or remedy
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


def store_folder(suite: str) -> Path:
    return cache_folder() / "datasets" / suite.replace(":", "-").replace("/", "-")


def is_stored(suite: str, name: str) -> bool:
    return (store_folder(suite) / name / MANIFEST).is_file()


def store_dataset(suite: str, dataset: Dataset, source: str) -> None:
    """Files are named by their content and the manifest comes last, so an earlier copy stays whole until then."""
    folder = store_folder(suite) / dataset.name
    levels = {name: list(column.cat.categories) for name, column in dataset.X.select_dtypes("category").items()}
    splits = pd.concat(
        pd.DataFrame({"search": is_search, "fold": fold, "test": is_test, "row": rows})
        for is_search, listed in ((False, dataset.splits), (True, dataset.search_splits))
        for fold, split in enumerate(listed)
        for is_test, rows in ((False, split.train), (True, split.test))
    )
    frames = {"features": dataset.X, "target": pd.DataFrame({"y": dataset.y}), "splits": splits}
    files = {}
    for part, frame in frames.items():
        content = frame.to_parquet(index=False, compression="zstd")
        checksum = hashlib.sha256(content).hexdigest()
        files[part] = {"name": f"{part}-{checksum[:8]}.parquet", "sha256": checksum}
        write_atomically(folder / files[part]["name"], content)
    manifest = {"source": source, "regime": dataset.regime, "classes": dataset.classes, "levels": levels}
    handling = dataset.handling and asdict(dataset.handling)
    write_record(folder / MANIFEST, {**manifest, "handling": handling, "files": files}, FORMAT_VERSION)


def read_stored(suite: str, name: str) -> Dataset:
    folder = store_folder(suite) / name
    remedy = f"`gistbench fetch {suite}` replaces it."
    manifest = read_record(folder / MANIFEST, FORMAT_VERSION, remedy)
    frames = {}
    for part, file in manifest["files"].items():
        path = folder / file["name"]
        if not path.is_file() or file_checksum(path) != file["sha256"]:
            raise DamagedFileError(f"{path} is missing or damaged. {remedy}")
        frames[part] = pd.read_parquet(path)
    X = frames["features"]
    # Parquet does not promise to keep the order of levels, nor the unused ones.
    for column, levels in manifest["levels"].items():
        X[column] = pd.Categorical(X[column].astype(object), categories=levels)
    splits: dict[bool, list[Split]] = {False: [], True: []}
    for (is_search, _), rows in frames["splits"].groupby(["search", "fold"]):
        splits[is_search].append(Split(*(rows.loc[rows["test"] == test, "row"].to_numpy() for test in (False, True))))
    handling = manifest["handling"]
    return Dataset(
        name,
        standard_table(X),
        frames["target"]["y"].to_numpy(),
        tuple(manifest["classes"]),
        tuple(splits[False]),
        manifest["regime"],
        tuple(splits[True]),
        handling and NonIidHandling(**handling | {"group_on": tuple(handling["group_on"])}),
    )
