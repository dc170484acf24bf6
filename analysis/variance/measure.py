"""Find a model's checkpoints, and measure the pairs that a folder of distances lacks, saving after each."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch

from analysis.variance.gradients import GradientMeter
from analysis.variance.measurement import LAST, Measurement, Population, Selection, Subject, read_measurement
from analysis.variance.tasks import TABLES_PER_BATCH, draw_episode, population_for
from analysis.wording import listed
from gistbench._errors import UserError
from gistbench._files import file_checksum, write_atomically
from gistbench._progress import show_progress
from gistbench._targets import KINDS_BY_TASK, TASK_NAMES
from gistbench._user_code import UserCode
from gistbench.models.architectures import Architecture
from gistbench.models.card import ModelCard, read_card
from gistbench.models.catalogue import locate_checkpoint
from gistbench.models.checkpoint import architecture_of, load_checkpoint
from prior.arms import Arm
from prior.identity import prior_code
from training.data import arm_of
from training.losses import OUR_LOSSES, Loss, loss_of
from training.run_folder import RunFolder

logger = logging.getLogger(__name__)

# Step -> file, in the order of training.
Checkpoints = dict[int | None, Path]

DEFAULT_POOL, DEFAULT_ROWS, DEFAULT_PAIRS = "tractable", 1024, 32
# The release in which the same weights and prior last came to give other distances. Changing it starts new series.
MEASUREMENT_VERSION = "0.1.0"


@dataclass(frozen=True)
class Trajectory:
    """The chosen checkpoints of one model, in the order of training."""

    label: str
    files: list[Path]
    card: ModelCard
    origin: str  # a digest that tells it from other models of the same label
    task: str
    architecture: Architecture
    arm: Arm
    loss: Loss

    def describe(self, population: Population) -> Iterator[tuple[Path, Subject, list[str]]]:
        """Each checkpoint's file, what it is, and its components."""
        # Other code may draw other tables or give other gradients, whose distances must not be added to these.
        code = [self.architecture.digest, population.arm, population.loss, prior_code()]
        identity = [self.label, self.origin, population.seed, MEASUREMENT_VERSION, *filter(None, code)]
        series = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:8]
        for file in self.files:
            network, card = load_checkpoint(file, self.architecture)
            size = sum(parameter.numel() for parameter in network.parameters())
            subject = Subject(self.label, series, _digest(file), card.arch, size, card.stage, card.step)
            yield file, subject, list(network.components)

    def meter(self, file: Path, subject: Subject, device: torch.device) -> GradientMeter:
        network, _ = load_checkpoint(file, self.architecture)
        if _digest(file) != subject.weights:
            raise UserError(f"{file} was replaced while it was being measured. Measure a copy of it.")
        return GradientMeter(network, device, self.loss)


def _digest(file: Path) -> str:
    return file_checksum(file)[:16]


def find_trajectories(sources: Sequence[str], selection: Selection) -> list[Trajectory]:
    """Each label that is asked for must be in some source, and each source must have one of them."""
    models = [model for source in sources for model in _models_of(source, selection)]
    if unknown := [label for label in selection.labels if label not in dict(models)]:
        raise UserError(f"There is no model {unknown[0]!r} in {', '.join(sources)}.")
    trajectories = []
    for label, files in models:
        if absent := [step for step in selection.steps if step != LAST and step not in files]:
            raise UserError(f"{label} has no checkpoint at step {absent[0]}. It has: {', '.join(map(str, files))}.")
        chosen = [file for step, file in files.items() if selection.has_step(step, last=list(files)[-1])]
        card = read_card(first := _first(files))
        task = selection.task or TASK_NAMES[card.kinds[0]]
        if KINDS_BY_TASK[task] not in card.kinds:
            raise UserError(
                f"{label}, a {card.arch}, was not trained for {task}. Leave out --task, or try gist-petrel."
            )
        trajectories.append(
            Trajectory(label, chosen, card, _digest(first), task, *_code_of(first, card, selection, task))
        )
    return trajectories


def _code_of(file: Path, card: ModelCard, selection: Selection, task: str) -> list[Any]:
    """Its network, arm and loss. All that the user has yet to name are asked for at once."""
    finders: list[Callable[[], Any]] = [
        partial(architecture_of, file, card, selection.archs),
        partial(arm_of, card, selection.arm),
        partial(loss_of, card, selection.loss, KINDS_BY_TASK[task]),
    ]
    found, faults = [], []
    for find in finders:
        try:
            found.append(find())
        except UserError as fault:
            faults.append(str(fault))
    if faults:
        raise UserError("\n".join(faults))
    return found


def _models_of(source: str, selection: Selection) -> list[tuple[str, Checkpoints]]:
    path, labels = Path(source).expanduser(), selection.labels
    if path.is_dir():
        found = _models_of_run(path)
    else:
        file = locate_checkpoint(source)
        found = {file.stem: {read_card(file).step: file}}
    if labels and not found.keys() & labels:
        raise UserError(f"{source} has no model {' or '.join(map(repr, labels))}. It has: {', '.join(found)}.")
    # D.4 fixes the weights of the GIST trajectory.
    arm = (selection.arm or "gist").partition("=")[0]
    chosen = labels or [label for label in found if read_card(_first(found[label])).arm == arm] or list(found)
    return [(label, files) for label, files in found.items() if label in chosen]


def _first(files: Checkpoints) -> Path:
    return next(iter(files.values()))


def _models_of_run(path: Path) -> dict[str, Checkpoints]:
    """By label. The run need not have finished."""
    folder = RunFolder(path)
    if not folder.has_run():
        raise UserError(
            f"{path} holds neither a training run nor stored distances. Give the --out of `gistbench train`."
        )
    folder.read_recipe()
    labels = sorted({file.stem for file in path.glob("checkpoints/*/*.safetensors")})
    if not labels:
        raise UserError(f"The run {path} has no checkpoints. Train it first, or give the path of a final model.")
    return {label: dict(folder.milestones(label).items()) for label in labels}


def measure(sources: Sequence[str], selection: Selection, folder: Path, device: torch.device) -> list[Measurement]:
    """Each source is a shipped model's name, a checkpoint or a training run."""
    if selection.arm and "=" not in selection.arm:
        raise UserError("--arm takes an arm of your own, as label=file.py:function. Choose among models with --model.")
    if selection.loss and selection.raw:
        raise UserError("--raw checks Eq. 11, which holds for our losses and not for --loss. Leave out --raw.")
    loss = selection.loss and f"{Path(selection.loss).name}@{UserCode.read(selection.loss).digest[:8]}"
    settings = dict.fromkeys(product(selection.pools or [DEFAULT_POOL], selection.rows or [DEFAULT_ROWS]))
    # The whole plan first, so that a mistake in its last part does not surface hours later.
    plan: dict[str, tuple[Population, list[Trajectory]]] = {}
    for (pool, n_rows), trajectory in product(settings, find_trajectories(sources, selection)):
        population = population_for(
            trajectory.card, pool, n_rows, selection.n_queries, selection.seed or 0, trajectory.task
        )
        arm, own_loss = trajectory.arm, None if trajectory.loss in OUR_LOSSES.values() else loss
        population = replace(population, arm=f"{arm.name}@{arm.code.digest[:8]}" if arm.code else None, loss=own_loss)
        # By their text, since both hold dicts and cannot be hashed.
        plan.setdefault(repr((population, arm.arguments)), (population, []))[1].append(trajectory)
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give --results a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    # Sharp attention makes subnormal numbers, which are many times slower than others.
    torch.set_flush_denormal(True)
    try:
        return [each for part in plan.values() for each in _measure_population(*part, selection, folder, device)]
    except torch.OutOfMemoryError as error:
        raise OSError(f"{device} ran out of memory. Lower --rows; the finished pairs are in {folder}.") from error
    finally:
        torch.set_flush_denormal(False)


def _measure_population(
    population: Population, trajectories: Sequence[Trajectory], selection: Selection, folder: Path, device: torch.device
) -> list[Measurement]:
    """Pair by pair, so that each table is generated once, and a stopped run leaves all checkpoints level."""
    n_pairs, raw = selection.n_pairs or DEFAULT_PAIRS, selection.raw
    work = _checkpoints(population, trajectories, folder)
    done = [min(len(measurement.usable_pairs(raw)), n_pairs) for *_, measurement in work]
    n_missing = n_pairs * len(work) - sum(done)
    title = f"{listed(each.label for each in trajectories)}; {population.pool} pool, {population.n_rows:,} rows"
    logger.info("%s: %d pairs to measure, %d reused from %s.", title, n_missing, sum(done), folder)

    with show_progress(n_missing * 2 * TABLES_PER_BATCH) as progress:
        for pair in range(min(done), n_pairs):
            episodes = [
                draw_episode(population, pair, slot, trajectories[0].arm) for slot in range(2 * TABLES_PER_BATCH)
            ]
            batches = episodes[:TABLES_PER_BATCH], episodes[TABLES_PER_BATCH:]
            for (trajectory, file, measurement), n_done in zip(work, done, strict=True):
                if pair < n_done:
                    continue
                subject = measurement.subject
                # Loaded anew for each pair, so that memory does not grow with the number of checkpoints.
                meter = trajectory.meter(file, subject, device)
                advance = partial(progress.advance, f"{subject.label}: pair {pair + 1} of {n_pairs}")
                try:
                    measurement.pairs[pair : pair + 1] = [meter.of_pair(batches, raw, advance)]
                except FloatingPointError:
                    where = f"{subject.label} at step {subject.step}"
                    raise UserError(f"The gradient of {where} is not finite. Choose another checkpoint.") from None
                write_atomically(folder / measurement.file_name, measurement.to_json().encode())
    return [replace(measurement, pairs=measurement.pairs[:n_pairs]) for *_, measurement in work]


def _checkpoints(
    population: Population, trajectories: Sequence[Trajectory], folder: Path
) -> list[tuple[Trajectory, Path, Measurement]]:
    """Each checkpoint once, with the pairs that it already has."""
    found: dict[str, tuple[Trajectory, Path, Measurement]] = {}
    for trajectory in trajectories:
        for file, subject, components in trajectory.describe(population):
            new = Measurement(subject, population, components)
            _, first, kept = found.setdefault(new.file_name, (trajectory, file, _resumed(new, folder)))
            if kept.subject != subject:
                raise UserError(f"{first} and {file} are one step of one run, but differ. Measure them apart.")
    return list(found.values())


def _resumed(new: Measurement, folder: Path) -> Measurement:
    path = folder / new.file_name
    if not path.exists():
        return new
    stored = read_measurement(path)
    if replace(stored, pairs=[]) != new:
        raise UserError(f"{path} was measured on other weights or tables. Move it, or choose another --results.")
    return stored
