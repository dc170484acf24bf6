"""What each `--model` argument stands for, and how its results are labelled."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path

from sklearn.pipeline import Pipeline

from gistbench._errors import UserError
from gistbench._targets import KINDS_BY_TASK, TargetKind
from gistbench.harness.methods.conventional import CONVENTIONAL, conventional
from gistbench.harness.methods.factories import factory
from gistbench.harness.methods.method import Method, Options
from gistbench.harness.methods.pretrained import Pretrained, blend, fine_tuned, pretrained
from gistbench.models.catalogue import blend_parts, checkpoints_in, is_known, model_names, refuse_earlier_model

logger = logging.getLogger(__name__)

FACTORY = re.compile(r"(.+\.py|[\w.]+):[^\W\d]\w*")
FINE_TUNED = "-finetuned"


def make_model(
    name: str | os.PathLike,
    task: str = "classification",
    *,
    members: int | None = None,
    device: str = "auto",
    trials: int | None = None,
    tune_seconds: float | None = None,
    arch: str | type | None = None,
    max_context: int | str | None = None,
    preprocessing: str | None = None,
    fine_tune_seconds: float | None = None,
    fine_tune_steps: int | None = None,
) -> Pipeline:
    """The unfitted estimator that `gistbench run --model NAME` scores. It takes raw tables, with strings and gaps.

    Parameters
    ----------
    name : str or path
        A shipped model, a baseline, a checkpoint, `file.py:factory`, a training run with one final checkpoint, or
        `A+B` for a blend of two pretrained models.
    task : "classification" or "regression"
    members, device, trials, tune_seconds, arch, max_context, preprocessing, fine_tune_seconds, fine_tune_steps
        As the flags of those names. `arch` may also be the class itself.

    Returns
    -------
    sklearn.pipeline.Pipeline
        Its last step is the classifier or the regressor. It has `predict_quantiles` where a regressor does.
    """
    if (target := KINDS_BY_TASK.get(task)) is None:
        raise UserError(f"task must be {' or '.join(map(repr, KINDS_BY_TASK))}; got {task!r}.")
    limits = (
        ("members", members, Integral),
        ("trials", trials, Integral),
        ("tune_seconds", tune_seconds, Real),
        ("fine_tune_seconds", fine_tune_seconds, Real),
        ("fine_tune_steps", fine_tune_steps, Integral),
    )
    for argument, value, kind in limits:
        if value is not None and not (isinstance(value, kind) and value > 0):
            raise UserError(f"{argument} must be a positive {'whole ' * (kind is Integral)}number; got {value!r}.")
    archs = () if arch is None else (arch,)
    options = Options(
        members, device, trials, tune_seconds, archs, max_context, preprocessing, fine_tune_seconds, fine_tune_steps
    )
    return resolve_method(os.fspath(name), options, [target]).build(target)


def resolve_method(spec: str, options: Options, kinds: Sequence[TargetKind] = ()) -> Method:
    """It must predict one of `kinds`, if any are given."""
    methods = resolve_methods([spec], options)
    if len(methods) > 1:
        raise UserError(f"{spec} holds several models: {', '.join(methods)}. Give the path of one checkpoint.")
    ((label, method),) = methods.items()
    method.require_any(kinds, label)
    return method


def resolve_methods(specs: Sequence[str], options: Options) -> dict[str, Method]:
    """The methods that `--model` arguments stand for, by label."""
    methods: dict[str, Method] = {}
    for spec in specs:
        for label, method in _resolve(spec, options).items():
            if methods.setdefault(label, method).digest != method.digest:
                raise UserError(f"Two different models are labelled {label!r}. Rename one: --model LABEL={spec}")
    networks = [each.settings for each in methods.values() if each.card]
    settings = {name for each in networks for part in (each, *each.get("parts", [])) for name in part}
    if options.members and not settings:
        logger.warning("The ensemble size applies to pretrained models only, and none was named.")
    if (options.max_context or options.preprocessing) and not settings:
        logger.warning("The context and the preprocessing apply to pretrained models only, and none was named.")
    if options.archs and "network_code" not in settings:
        logger.warning("The architecture applies to checkpoints of your own networks only, and none was named.")
    if (options.fine_tune_seconds or options.fine_tune_steps) and not settings & {"fine_tune", "fine_tune_steps"}:
        logger.warning("The limits on fine-tuning apply to -finetuned models only, and none was named.")
    if (options.trials or options.tune_seconds) and not any(each.search_seconds for each in methods.values()):
        logger.warning("The limits on tuning apply to -tuned baselines only, and none was named.")
    if options.device not in ("auto", "cpu") and all(each.device == "cpu" for each in methods.values()):
        logger.warning("These models run on the CPU, whatever the device.")
    return methods


def _resolve(spec: str, options: Options) -> dict[str, Method]:
    label, name = "", spec
    # A path may have an equals sign in it too.
    readings = spec, spec.removesuffix(FINE_TUNED), spec.rpartition(":")[0]
    if "=" in spec and not any(all(map(is_known, blend_parts(reading))) for reading in readings):
        label, _, name = (part.strip() for part in spec.partition("="))
    if not name.endswith(FINE_TUNED) or Path(name).expanduser().exists():
        return _named(name, label, options)
    methods: dict[str, Method] = {}
    for base, method in _named(name.removesuffix(FINE_TUNED), label, options).items():
        if not isinstance(method, Pretrained):
            raise UserError(f"Only pretrained models can be fine-tuned, and {name.removesuffix(FINE_TUNED)} is none.")
        methods[base if label else base + FINE_TUNED] = fine_tuned(method, options)
    return methods


def _named(name: str, label: str, options: Options) -> dict[str, Method]:
    path = Path(name).expanduser()
    if name in CONVENTIONAL:
        return {label or name: conventional(name, options)}
    if name in model_names():
        return {label or name: pretrained(name, options)}
    if path.is_file() and path.suffix != ".py":
        return {label or _checkpoint_label(path): pretrained(str(path.resolve()), options)}
    if name and path.is_dir():
        return _training_run(path, label, options)
    if not is_known(name.rpartition(":")[0]) and len(parts := blend_parts(name)) > 1:
        return _blended(parts, label, options)
    if FACTORY.fullmatch(name):
        return {label or _distinct(name.rpartition(":")[2], "own"): factory(name, options)}
    refuse_earlier_model(name)
    raise UserError(
        f"Unknown model {name!r}. Choose from: {', '.join(built_in())}.\n"
        "Or give a checkpoint's path, a training run's folder, or file.py:factory."
    )


def _blended(names: list[str], label: str, options: Options) -> dict[str, Method]:
    labels, parts = [], []
    for name in names:
        if name.endswith(FINE_TUNED) and not Path(name).expanduser().exists():
            raise UserError(f"A blend is fine-tuned as a whole. Write {FINE_TUNED} once, after the second model.")
        (own_label, method), *others = _named(name, "", options).items()
        if others or not isinstance(method, Pretrained):
            raise UserError(f"A blend is of two pretrained models, and {name} is {'several' if others else 'none'}.")
        labels.append(own_label)
        parts.append(method)
    return {label or "+".join(labels): blend(parts[0], parts[1], options)}


def _training_run(folder: Path, label: str, options: Options) -> dict[str, Method]:
    if not (folder / "final").is_dir() and (paths := sorted(folder.resolve().glob("[0-9]*/[!.]*.safetensors"))):
        return _milestones(paths, label, options)
    checkpoints = checkpoints_in(folder.resolve())
    if not checkpoints:
        raise UserError(f"{folder} has no checkpoint in final/. Let its training end, or give a checkpoint's path.")
    labels = [f"{label}-{path.stem}" if label else _checkpoint_label(path) for path in checkpoints]
    if label and len(checkpoints) == 1:
        labels = [label]
    return {label: pretrained(str(path), options) for label, path in zip(labels, checkpoints, strict=True)}


def _milestones(paths: list[Path], label: str, options: Options) -> dict[str, Method]:
    """A run's `checkpoints` folder, which holds STEP/NAME.safetensors."""
    last = {path.stem: path for path in paths}
    methods: dict[str, Method] = {}
    for path in paths:
        name = f"{label or path.parents[2].name}-{path.stem}-step{path.parent.name.lstrip('0') or 0}"
        methods[name] = replace(pretrained(str(path), options), is_milestone=path != last[path.stem])
    return methods


def _checkpoint_label(path: Path) -> str:
    """Every training run names its files as the shipped models are named, so a label says which run, and which step."""
    folder = Path(os.path.abspath(path)).parent  # noqa: PTH100 - a link keeps its own name
    if folder.name == "final":
        return f"{folder.parent.name}-{path.stem}"
    if folder.name.isdecimal() and folder.parent.name in ("checkpoints", "saves"):
        return f"{folder.parent.parent.name}-{path.stem}-step{int(folder.name)}"
    return _distinct(path.stem, folder.name)


def _distinct(label: str, prefix: str) -> str:
    return f"{prefix}-{label}" if label in built_in() else label


def built_in() -> list[str]:
    return [*model_names(), *CONVENTIONAL]
