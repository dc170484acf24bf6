"""From the flags of `gistbench report` to what it is about: the results, who is in them, and under which names."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from analysis.report.published import PREFIX, with_published
from analysis.report.study import DEFAULT_ARMS, Study
from analysis.stats.scores import identities, tasks_of
from analysis.stats.variants import find_variant, require_variant
from gistbench._errors import UserError
from gistbench._files import cache_folder
from gistbench.cli.documents import user_path
from gistbench.harness.results.experiments import Experiment
from gistbench.harness.results.loading import holds_scores, load_results
from gistbench.harness.results.predictions import split_predictions

_MOST_HINTS = 3


def study_of(args: argparse.Namespace, paths: Sequence[Path]) -> tuple[Study, list[str]]:
    """With what is amiss in any experiment among the `paths`."""
    results, renamed = _results(args, paths)
    found = [Experiment.at(path) for path in paths]
    experiments = list(filter(None, found))
    metrics = {args.metric} if args.metric else {each.metric if each else "auc" for each in found}
    usual: Sequence[str] = DEFAULT_ARMS
    if len(experiments) == 1 and not args.compare:
        usual = [name for name in experiments[0].judged if results["variant"].isin([renamed.get(name, name)]).any()]
        if not args.model and args.table != ["splits"] and len(judged := experiments[0].judged_rows(results)):
            results = judged
    names, usual = ([renamed.get(name, name) for name in each] for each in (args.compare or [], usual))
    try:
        study = Study(results, names, metrics == {"log-loss"}, usual, split_predictions)
    except UserError as error:
        if command := _remedy(names, results, paths):
            raise UserError(f"{str(error).splitlines()[0]}\n{command}") from error
        raise
    return study, [note for each in experiments for note in each.notes]


def _remedy(names: Sequence[str], results: pd.DataFrame | None, paths: Sequence[Path]) -> str:
    # It loads the methods, which a report that succeeds has no need of.
    from gistbench.cli.report_remedy import supplying_command

    return supplying_command(names, results, paths)


def _results(args: argparse.Namespace, paths: Sequence[Path]) -> tuple[pd.DataFrame, dict[str, str]]:
    """And by the old names, those that the user gave."""
    sources, theirs = _published(args)
    chosen = [text for text in args.model or [] if text not in theirs]
    try:
        results, renamed = _ours(paths, chosen, args.suite)
    except (UserError, OSError) as error:
        if any(map(holds_scores, paths)):
            raise
        experiments = [str(scores.parents[1]) for scores in sorted(Path("experiments").glob("*/results/scores"))]
        hints = [f"Or read an experiment's: --results {shlex.quote(folder)}" for folder in experiments[:_MOST_HINTS]]
        hints.append("Or see the shipped models' scores: gistbench report --bundled")
        command = _remedy(args.compare or [], None, paths)
        raise UserError("\n".join(filter(None, [str(error), command, *hints]))) from error
    if args.task != "all" and (results := results[tasks_of(results) == args.task]).empty:
        raise UserError(f"The results hold no {args.task}. Score some with `gistbench run --task {args.task}`.")
    if args.published is None:
        return results, renamed
    labels = {label: new or label for new, label in map(_split, theirs)}
    compared = [label for _, label in map(_split, args.compare or []) if label.startswith(PREFIX)]
    # What --published was given also names its row, unless something of ours goes by that.
    ours, bare = identities(results), {label.removeprefix(PREFIX): new for label, new in labels.items()}
    renamed = {name: new for name, new in bare.items() if not find_variant(ours, name).models} | renamed
    results = with_published(results, cache_folder() / "published", sources, list(labels), compared)
    return _relabelled(results, labels), renamed | labels


def _published(args: argparse.Namespace) -> tuple[list[Path], list[str]]:
    """The files and folders to read, and the methods that `--published` or `--model` names."""
    sources, methods = [], []
    for text in args.published or []:
        new, name = _split(text)
        if (path := user_path(text)).exists() or path.name != text or path.suffix in (".csv", ".parquet"):
            sources.append(path)
        else:
            methods.append(f"{new}={PREFIX}{name.removeprefix(PREFIX)}")
    in_model = [text for text in args.model or [] if _split(text)[1].startswith(PREFIX)]
    return sources, methods + in_model * (args.published is not None)


def _split(text: str) -> tuple[str, str]:
    """NEW and NAME of `NEW=NAME`."""
    new, is_renamed, name = text.partition("=")
    return (new, name) if is_renamed else ("", text)


def _ours(paths: Sequence[Path], chosen: Sequence[str], suite: str | None) -> tuple[pd.DataFrame, dict[str, str]]:
    labels = {label: new or label for new, label in map(_split, chosen)}
    try:
        results = load_results(paths, models=list(labels) or None, suite=suite)
    except UserError:
        # Names that are no labels may be arms or variants, which only the results themselves can tell.
        if not chosen or any("@" in text for text in chosen):
            raise
        return _variants(load_results(paths, suite=suite), chosen)
    return _relabelled(results, labels), labels


def _variants(results: pd.DataFrame, chosen: Sequence[str]) -> tuple[pd.DataFrame, dict[str, str]]:
    models, labels, variants, renamed = identities(results), dict[str, str](), dict[str, str](), dict[str, str]()
    for text in chosen:
        require_variant(models, text)
        variant = find_variant(models, text)
        labels |= {model.label: model.label if variant.settings else variant.name for model in variant.models}
        if variant.name != text:
            renamed[_split(text)[1]] = variant.name
            variants |= {model.label: variant.name for model in variant.models if variant.settings}
    results = results[results["method"].isin(labels)]
    results = results.assign(variant=[variants.get(*row) for row in results[["method", "variant"]].to_numpy()])
    return _relabelled(results, labels), renamed


def _relabelled(results: pd.DataFrame, labels: dict[str, str]) -> pd.DataFrame:
    old = results["method"]
    new = old.map(labels).where(old.isin(labels), old)
    if (n_methods := old.groupby(new).nunique()).max() > 1:
        raise UserError(f"Two methods would be called {n_methods.idxmax()!r}. Give each a name of its own.")
    # A run with a name of its own no longer goes by its variant's.
    return results.assign(method=new, variant=results["variant"].where(new == old))
