"""Measure the pairs that a folder of distances lacks, saving after each."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path

import torch
from tqdm import tqdm

from analysis.variance.gradients import GradientMeter
from analysis.variance.measurement import Measurement, Population, read_measurement
from analysis.variance.selection import Selection
from analysis.variance.subjects import Trajectory, find_trajectories, load_unchanged
from analysis.variance.tasks import TABLES_PER_BATCH, draw_episode, population_for
from analysis.wording import listed
from gistbench._files import write_atomically

logger = logging.getLogger(__name__)

DEFAULT_POOL, DEFAULT_ROWS, DEFAULT_PAIRS = "tractable", 1024, 32
_LOG_SECONDS = 30


def measure(sources: Sequence[str], selection: Selection, folder: Path, device: torch.device) -> list[Measurement]:
    """Each source is a shipped model's name, a checkpoint or a training run."""
    settings = dict.fromkeys(product(selection.pools or [DEFAULT_POOL], selection.rows or [DEFAULT_ROWS]))
    # The whole plan first, so that a mistake in its last part does not surface hours later.
    plan: dict[str, tuple[Population, list[Trajectory]]] = {}
    for (pool, n_rows), trajectory in product(settings, find_trajectories(sources, selection)):
        population = population_for(trajectory.card, pool, n_rows, selection.n_queries, selection.seed or 0)
        # By its text, since a population holds a dict and cannot be hashed.
        plan.setdefault(repr(population), (population, []))[1].append(trajectory)
    if folder.is_file():
        raise ValueError(f"{folder} is a file. Give --results a folder.")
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
    done = [min(len(measurement.usable_pairs(raw)), n_pairs) for _, measurement in work]
    n_missing = n_pairs * len(work) - sum(done)
    title = f"{listed(each.label for each in trajectories)}; {population.pool} pool, {population.n_rows:,} rows"
    logger.info("%s: %d pairs to measure, %d reused from %s.", title, n_missing, sum(done), folder)

    with _progress(n_missing * 2 * TABLES_PER_BATCH) as advance:
        for pair in range(min(done), n_pairs):
            episodes = [draw_episode(population, pair, slot) for slot in range(2 * TABLES_PER_BATCH)]
            batches = episodes[:TABLES_PER_BATCH], episodes[TABLES_PER_BATCH:]
            for (file, measurement), n_done in zip(work, done, strict=True):
                if pair < n_done:
                    continue
                subject = measurement.subject
                # Loaded anew for each pair, so that memory does not grow with the number of checkpoints.
                meter = GradientMeter(load_unchanged(file, subject), device)
                try:
                    measurement.pairs[pair : pair + 1] = [meter.of_pair(batches, raw, advance)]
                except FloatingPointError:
                    where = f"{subject.label} at step {subject.step}"
                    raise ValueError(f"The gradient of {where} is not finite. Choose another checkpoint.") from None
                write_atomically(folder / measurement.file_name, measurement.to_json().encode())
    return [replace(measurement, pairs=measurement.pairs[:n_pairs]) for _, measurement in work]


def _checkpoints(
    population: Population, trajectories: Sequence[Trajectory], folder: Path
) -> list[tuple[Path, Measurement]]:
    """Each checkpoint once, with the pairs that it already has."""
    found: dict[str, tuple[Path, Measurement]] = {}
    for trajectory in trajectories:
        for file, subject, components in trajectory.describe(population.seed):
            new = Measurement(subject, population, components)
            first, kept = found.setdefault(new.file_name, (file, _resumed(new, folder)))
            if kept.subject != subject:
                raise ValueError(f"{first} and {file} are one step of one run, but differ. Measure them apart.")
    return list(found.values())


def _resumed(new: Measurement, folder: Path) -> Measurement:
    path = folder / new.file_name
    if not path.exists():
        return new
    stored = read_measurement(path)
    if replace(stored, pairs=[]) != new:
        raise ValueError(f"{path} was measured on other weights or tables. Move it, or choose another --results.")
    return stored


@contextmanager
def _progress(n_tables: int) -> Iterator[Callable[[], None]]:
    """A bar on a terminal, and a line now and then in a log."""
    started = logged = time.monotonic()
    count = 0

    def advance() -> None:
        nonlocal count, logged
        count += 1
        bar.update()
        if bar.disable and time.monotonic() - logged > _LOG_SECONDS:
            logged = time.monotonic()
            logger.info(tqdm.format_meter(count, n_tables, logged - started, ncols=0, unit="table"))

    # No smoothing: tables are generated in bursts, which a moving average would turn into wild forecasts.
    with tqdm(total=n_tables, unit="table", disable=None, leave=False, smoothing=0) as bar:
        yield advance
