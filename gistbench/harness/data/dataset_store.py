"""Fetched datasets, in one Parquet layout whatever their source. `docs/formats.md` describes the format."""

import hashlib
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from gistbench._files import cache_folder, file_checksum, write_atomically
from gistbench.harness.data.dataset import Dataset, standard_table
from gistbench.harness.data.non_iid import NonIidHandling
from gistbench.harness.data.records import DamagedFileError, read_record, write_record
from gistbench.harness.data.splits import Split

FORMAT_VERSION = 1
MANIFEST = "dataset.json"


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
