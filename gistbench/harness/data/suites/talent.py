"""TALENT (Ye et al., 2024): 200 classification and 100 regression datasets, cut anew into five folds as in D.2."""

import pickle
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from gistbench._downloads import download_from_hub
from gistbench._errors import UserError
from gistbench._files import cache_folder
from gistbench.harness.data.dataset import ENCODERS, Dataset, build_dataset
from gistbench.harness.data.splits import Split, stratified_folds
from gistbench.harness.data.suite import Reader, ScoringRule, Suite

CLASSIFICATION, REGRESSION = (
    Path(__file__).with_name(f"talent_{part}.txt").read_text(encoding="utf-8").split()
    for part in ("datasets", "regression")
)
NAMES = CLASSIFICATION + REGRESSION
N_FOLDS = 5
PARTITIONS = ("train", "val", "test")
REPOSITORY, ARCHIVE = "LAMDA-Tabular/TALENT", "dataset-latest.zip"
REVISION = "7bd276bcb7f6b4c0998025855528bd76bd88f13d"
SHA256 = "4c8481107153593eb98ef5bb677b00dedfa04cd4c31441babf696a8d100f207c"

Folder = Path | zipfile.Path


def download(name: str) -> Dataset:
    """All datasets come in one archive, which is kept so that it is downloaded once."""
    archive = cache_folder() / "downloads" / f"talent-{REVISION[:8]}.zip"
    if not archive.exists():
        download_from_hub(REPOSITORY, REVISION, ARCHIVE, archive, SHA256)
    if (read := find_local(archive).get(name)) is None:
        raise UserError(f"TALENT's archive has no dataset {name}. Name the others with --datasets.")
    return read()


def find_local(path: Path) -> dict[str, Reader]:
    try:
        root: Folder = zipfile.Path(path) if path.is_file() else path
    except zipfile.BadZipFile as error:
        raise UserError(f"{path} is cut short or is not a zip archive.") from error
    folders = [each for parent in (root, root / "data") if parent.is_dir() for each in parent.iterdir()]
    return {each.name: partial(read_folder, each) for each in folders if each.name in NAMES and each.is_dir()}


def read_folder(folder: Folder) -> Dataset:
    targets = [_read_array(folder / f"y_{part}.npy").ravel() for part in PARTITIONS]
    labels = pd.Series(np.concatenate(targets)).infer_objects()
    numbers, categories = (_read_features(folder, prefix, len(labels)) for prefix in "NC")
    if numbers.empty and categories.empty:
        raise FileNotFoundError(f"{folder} has neither N_train.npy nor C_train.npy.")
    categories = categories.astype(str).where(categories.notna()).astype("category")
    kind = TALENT.kind_of(folder.name)
    y, _ = ENCODERS[kind](labels)
    # D.2: a search is judged on the original validation rows, and on two more holdouts of training and validation.
    n_train, n_searched = len(targets[0]), len(targets[0]) + len(targets[1])
    holdouts = (Split(np.arange(n_train), np.arange(n_train, n_searched)), *stratified_folds(y[:n_searched], 5)[:2])
    X = pd.concat([numbers.astype(np.float64), categories], axis=1)
    return build_dataset(folder.name, X, labels, stratified_folds(y, N_FOLDS), kind, search_splits=holdouts)


def _read_features(folder: Folder, kind: str, n_rows: int) -> pd.DataFrame:
    if not (folder / f"{kind}_train.npy").exists():
        return pd.DataFrame(index=range(n_rows))
    table = pd.DataFrame(np.concatenate([_read_array(folder / f"{kind}_{part}.npy") for part in PARTITIONS]))
    if len(table) != n_rows:
        raise UserError(f"{folder} has {len(table)} rows in {kind}_*.npy and {n_rows} in y_*.npy.")
    return table.add_prefix(kind)


def _read_array(path: Folder) -> np.ndarray:
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing.")
    try:
        with path.open("rb") as file:
            return _parse_npy(file)
    except (ValueError, EOFError, pickle.UnpicklingError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} cannot be read as an array: {error}") from error


def _parse_npy(file: IO[bytes]) -> np.ndarray:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    if read_header(file)[2].hasobject:
        return np.asarray(_ArrayUnpickler(file).load())
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


class _ArrayUnpickler(pickle.Unpickler):
    """TALENT stores strings as pickled arrays. An unrestricted unpickler would run any code that a file names."""

    def find_class(self, module: str, name: str) -> Any:
        # The two functions moved to another private module in numpy 2; these are the ones that it pickles with.
        allowed = {
            "ndarray": np.ndarray,
            "dtype": np.dtype,
            "_reconstruct": np.empty(0).__reduce__()[0],
            "scalar": np.int64(0).__reduce__()[0],
        }
        if module.partition(".")[0] != "numpy" or name not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain values are loaded")
        return allowed[name]


TALENT = Suite(
    "talent",
    dict.fromkeys(CLASSIFICATION, N_FOLDS),
    ScoringRule("float64", floor=1e-15),
    obtain=download,
    remote=True,
    find_local=find_local,
    layout="TALENT's zip archive, or a folder with NAME/y_train.npy and the like for each dataset",
    searches_once=True,
    regression_splits=dict.fromkeys(REGRESSION, N_FOLDS),
)
