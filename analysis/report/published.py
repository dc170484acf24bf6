"""TabArena's published results: downloaded once, or read from disk, and joined to ours on the official splits."""

import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from analysis.report.published_methods import RELEASES, SYSTEMS, USUAL, host_of
from gistbench._downloads import download
from gistbench._errors import UserError
from gistbench.tables.parquet import read_parquet
from gistbench.tables.results_frame import REQUIRED
from gistbench.tables.table import read_table

logger = logging.getLogger(__name__)

PREFIX = "published:"
HOSTS = {"current": "https://data.tabarena.ai", "archive": "https://tabarena.s3.us-west-2.amazonaws.com"}
_COLUMNS = [*REQUIRED, "method_subtype"]
_SUFFIXES = {"tuned": "-tuned", "tuned_ensemble": "-tuned-ensemble"}


def with_published(
    results: pd.DataFrame,
    cache: Path,
    sources: Sequence[Path] = (),
    labels: Sequence[str] = (),
    also: Sequence[str] = (),
) -> pd.DataFrame:
    """Add the methods in `labels`, or the usual ones, and those in `also`, on our splits of an official suite."""
    present = set(results["suite"].dropna()) if "suite" in results else set()
    suites = [suite for suite in RELEASES if suite in present]
    if not suites:
        raise UserError(
            f"Published results exist only for the official splits of {' and '.join(RELEASES)}, and this report has "
            "neither.\nRun `gistbench run tabarena` first, or leave out --published."
        )
    local = pd.concat(map(_read_local, sources), ignore_index=True) if sources else None
    _require_known([*labels, *also], suites, local)
    parts = []
    for suite in suites:
        official = results.loc[results["suite"].isin([suite]), ["dataset", "fold"]].drop_duplicates()
        for label in dict.fromkeys([*(labels or [PREFIX + name for name in USUAL[suite]]), *also]):
            name, release = _hosted(label, suite)
            if local is None and not name:
                continue
            rows = _select(_fetch(name, release, cache) if local is None else local, label, release, official)
            if rows.empty:
                logger.warning("The published results have no scores of %s on these splits.", label)
            else:
                parts.append(rows.assign(suite=suite))
    if not parts:
        raise UserError("None of the published baselines was found. To add any other table, give it to --results.")
    joined = pd.concat([results, *parts], ignore_index=True)
    joined.attrs = results.attrs
    return joined


def _key(name: str) -> str:
    """Alike for the ways in which TabArena and we write a method: `RealMLP_GPU (tuned)` is `realmlp-tuned`."""
    return re.sub(r"^ta-|_gpu|default|v(?=\d)| \+ |[^a-z0-9+]", "", name.removeprefix(PREFIX).lower())


def _hosted(label: str, suite: str) -> tuple[str, str]:
    """The name and the release under which a method is hosted; empty if it is not."""
    for release, names in RELEASES[suite].items():
        for name in names:
            if _key(label) in [_key(name + suffix) for suffix in ("", *_SUFFIXES.values())]:
                return name, release
    return "", ""


def _rows_of(table: pd.DataFrame, label: str) -> pd.DataFrame:
    """By the method's name and variant, or by what the table itself calls it, such as `CAT (tuned)`."""
    names = table["ta_name"] + table["method_subtype"].astype(object).map(lambda each: _SUFFIXES.get(each, ""))
    for column in (names, table["method"]):
        if matches := [name for name in column.dropna().unique() if _key(name) == _key(label)]:
            return table[column.isin(matches)]
    return table[:0]


def _require_known(labels: Sequence[str], suites: Sequence[str], local: pd.DataFrame | None) -> None:
    for label in labels:
        if any(_hosted(label, suite)[0] for suite in suites) or (local is not None and len(_rows_of(local, label))):
            continue
        hosted = [name for suite in suites for names in RELEASES[suite].values() for name in names]
        known = sorted(set(hosted if local is None else local["ta_name"].dropna()), key=str.lower)
        raise UserError(
            f"There is no file, folder or published method {label.removeprefix(PREFIX)!r}.\n"
            f"The methods, some also with -tuned or -tuned-ensemble, are: {', '.join(known)}."
        )


def _select(table: pd.DataFrame, label: str, pinned: str, official: pd.DataFrame) -> pd.DataFrame:
    rows = _rows_of(table, label)
    if "imputed" in rows:
        rows = rows[~rows["imputed"].isin([True])]
    # BeyondArena's tables append a hash to each dataset's name.
    rows = rows.assign(dataset=rows["dataset"].astype(str).str.replace(r"-[0-9a-f]{12}$", "", regex=True))
    rows = rows.merge(official, on=["dataset", "fold"])
    if rows.empty:
        return rows
    # A folder may hold several runs of one method, which must not be mixed.
    runs = rows.groupby(["ta_suite", "ta_name", "method"])
    release, name, method = max(runs.groups, key=lambda run: (run[0] == pinned, run))
    rows = runs.get_group((release, name, method))
    about = {"published_by": "TabArena", "name": name, "variant": method, "release": release}
    rows = rows.filter([*REQUIRED, "time_train_s", "time_infer_s"])
    return rows.assign(method=label, status="ok", provenance=json.dumps(about))


def _fetch(name: str, release: str, cache: Path) -> pd.DataFrame:
    path, file = cache / release / f"{name}.parquet", "model_results" if name in SYSTEMS else "hpo_results"
    url = f"{HOSTS[host_of(release)]}/cache/artifacts/{release}/methods/{quote(name)}/results/{file}.parquet"
    remedy = "Check the network, or give --published a file or folder of TabArena's results."
    if is_new := not path.exists():
        logger.info("Downloading %s", url)
        try:
            download(url, path)
        except ConnectionError as error:
            raise ConnectionError(f"{error}\n{remedy}") from error
    try:
        table = (
            read_parquet(path, REQUIRED).assign(method_subtype=None)
            if name in SYSTEMS
            else read_parquet(path, _COLUMNS)
        )
        return table.assign(ta_name=name, ta_suite=release)
    except (OSError, ValueError) as error:
        path.unlink()
        if is_new:
            raise ConnectionError(f"Could not download {url} (it sent no table of results).\n{remedy}") from error
        raise UserError(f"{path} is damaged, and was deleted. Repeat the command to download it again.") from error


def _read_local(source: Path) -> pd.DataFrame:
    if not source.exists():
        raise FileNotFoundError(f"{source} does not exist. Give --published a file or folder, or nothing to download.")
    needed = [*_COLUMNS, "ta_name", "ta_suite"]
    kept = [*needed, "imputed", "time_train_s", "time_infer_s"]
    tables = []
    for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
        # The reader may refuse a CSV file that is here for some other purpose.
        if path.suffix == ".parquet" or (path.suffix == ".csv" and b"ta_suite" in path.read_bytes()):
            table = read_parquet(path) if path.suffix == ".parquet" else read_table(path, sep=",")
            if set(needed) <= set(table.columns):
                tables.append(table.filter(kept).astype({"method_subtype": object}))
    if not tables:
        raise UserError(
            f"{source} holds no CSV or Parquet table with TabArena's columns ta_name, ta_suite and method_subtype.\n"
            "To add any other table, give it to --results."
        )
    return pd.concat(tables, ignore_index=True)
