"""The paper's Tables 7 to 9, and the numbers of its Figure 3."""

from collections.abc import Callable, Iterator, Sequence

import pandas as pd

from analysis.report.document import Cells, Document, Table, intervals, numbers, text
from analysis.report.study import COMPACT_BELOW
from analysis.variance.findings import OUR_LOSS, WHOLE, pool_name, setting_name
from analysis.wording import counted, listed, millions
from gistbench._errors import UserError

SETTING = ["model", "task", "n_rows", "pool", "n_queries"]
_PAPER_PAIRS = 32


def _percent(header: str, data: pd.DataFrame, name: str, sign: str = "+") -> Cells:
    return intervals(header, data, name, f"{sign}.2f", scale=100)


def _gradients(data: pd.DataFrame) -> str:
    return "clipped gradients" if data["clipped"].all() else "raw gradients"


def _where(data: pd.DataFrame) -> str:
    row = data.iloc[0]
    return f"{setting_name(row)}, {row['n_rows']:,} rows, {_gradients(data)}"


def reduction(found: pd.DataFrame) -> Iterator[Table]:
    """Table 7, at the last checkpoint that each setting was measured at."""
    data = found[found["component"] == WHOLE].groupby(SETTING, sort=False).tail(1).reset_index(drop=True)
    pools = data.apply(pool_name, axis=1)
    columns = [
        text("Model", data["model"]),
        numbers("Step", data["step"], ",.0f"),
        text("Pool", pools.where(data["every_query"], pools + ", Q=" + data["n_queries"].astype(str))),
        numbers("Rows", data["n_rows"], ",.0f"),
        _percent("Reduction %", data, "reduction"),
    ]
    caption = (
        "The fall in the trace of the batch gradient's covariance, from sampled labels to conditional targets, with "
        "95% intervals over batch pairs."
    )
    if "predicted" in data:
        columns += [
            numbers("Eq. 11", 100 * data["predicted"], "+.2f"),
            intervals("Gap", data, "gap", "+.1f", scale=100),
        ]
        caption += " Eq. 11 predicts the reduction without the sampled labels; the gap is measured minus predicted."
    else:
        columns.append(numbers("RB %", 100 * data["coverage"], ".1f"))
        caption += " RB is the share of queries that have conditional targets."
    yield Table(f"Variance reduction ({_gradients(data)})", data, columns, caption)


def components(found: pd.DataFrame) -> Iterator[Table]:
    """Tables 8 and 9."""
    for _, steps in found.groupby(SETTING, sort=False):
        data = steps.tail(steps["component"].nunique()).reset_index(drop=True)
        columns = [
            text("Component", data["component"]),
            _percent("Hard share %", data, "share", sign=""),
            _percent("Reduction %", data, "reduction"),
            _percent("Contribution (points)", data, "contribution"),
        ]
        if "predicted" in data:
            columns.append(numbers("Eq. 11", 100 * data["predicted"], "+.2f"))
        model, step = data.loc[0, ["model", "step"]]
        title = f"Components of {model}{'' if pd.isna(step) else f' at step {step:,}'} ({_where(data)})"
        yield Table(title, data, columns, "A contribution is the share times the reduction; they add up to the whole.")


def trajectory(found: pd.DataFrame) -> Iterator[Table]:
    for _, data in found.groupby(SETTING, sort=False):
        whole = data[data["component"] == WHOLE]
        if len(whole) < 2:
            continue
        columns = [
            numbers("Step", whole["step"], ",.0f"),
            numbers("Stage", whole["stage"], ".0f"),
            _percent("Reduction %", whole, "reduction"),
        ]
        if "predicted" in data:
            columns.append(numbers("Eq. 11 %", 100 * whole["predicted"], "+.2f"))
        parts = data[data["component"] != WHOLE].groupby("component", sort=False)
        columns += [numbers(str(name), 100 * part["contribution"], "+.2f") for name, part in parts]
        title = f"{data['model'].iloc[0]} through training ({_where(data)})"
        yield Table(title, data.reset_index(drop=True), columns, "Each component's contribution, in points.")


TABLES: dict[str, Callable[[pd.DataFrame], Iterator[Table]]] = {
    "reduction": reduction,
    "components": components,
    "trajectory": trajectory,
}


def build_document(found: pd.DataFrame, names: Sequence[str] = ()) -> Document:
    tables = {name: list(TABLES[name](found)) for name in names or TABLES}
    if "trajectory" in names and not tables["trajectory"]:
        raise UserError("The trajectory table needs several checkpoints of one model. Measure a training run.")
    return Document([], {name: parts for name, parts in tables.items() if parts}, list(_notes(found)))


def _notes(found: pd.DataFrame) -> Iterator[str]:
    own = found[(found["targets"] != "gist") | ~found["loss"].isin(OUR_LOSS.values())]
    for row in own.drop_duplicates("model").itertuples():
        yield f"{row.model} is measured on the tables and targets of arm {row.targets}, with the loss {row.loss}."
    for _, part in found[found["n_pairs"] != _PAPER_PAIRS].groupby(SETTING, sort=False):
        fewest, most = part["n_pairs"].agg(["min", "max"])
        pairs = counted(most, "batch pair") if fewest == most else f"{fewest} to {most} batch pairs"
        caution = " Intervals from so few tend to be too narrow." if 1 < fewest < _PAPER_PAIRS else ""
        yield f"{part['model'].iloc[0]} ({_where(part)}) has {pairs}; the paper has {_PAPER_PAIRS}.{caution}"
    if len(compact := found.loc[found["n_parameters"] < COMPACT_BELOW].drop_duplicates("model")):
        sizes = [f"{row.model} ({millions(row.n_parameters)})" for row in compact.itertuples()]
        yield f"Compact models, smaller than the paper's (8.2M parameters and more): {listed(sizes, most=6)}."
