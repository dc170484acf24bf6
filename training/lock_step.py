"""Advance the models of one seed together, so that a run stopped at any moment leaves a matched set."""

import math
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import torch

from training.engine import Engine
from training.feed import feed
from training.member import Member
from training.monitor import Monitor
from training.progress import Progress

SAVE_SECONDS = 60


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the step can end and be saved. A second Ctrl-C stops at once."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def arm_threads(n_arms: int, engine: Engine) -> Iterator[ThreadPoolExecutor]:
    """On a CPU, arms side by side use the cores better than small matrix products that are split across them.

    Processes that exchange gradients must take their arms in one order, so they use a single thread.
    """
    n_cores = torch.get_num_threads()
    n_threads = min(n_arms, n_cores) if engine.device.type == "cpu" and engine.n_ranks == 1 else 1

    def start() -> None:
        torch.set_num_threads(n_cores // n_threads)
        # Sharp attention makes subnormal numbers, which are many times slower than others.
        torch.set_flush_denormal(True)
        if engine.device.type == "cuda" and engine.device.index is not None:
            torch.cuda.set_device(engine.device)

    try:
        with ThreadPoolExecutor(n_threads, initializer=start) as threads:
            yield threads
    finally:
        torch.set_num_threads(n_cores)


def _save(members: Sequence[Member]) -> None:
    """Older saves go only once all are written, so that a matched set is on disk at every moment."""
    for member in members:
        member.save()
    for member in members:
        member.folder.drop_saves(member.label, before=member.learner.step)


def _check_finite(losses: dict[str, float], step: int) -> None:
    for label, loss in losses.items():
        if not math.isfinite(loss):
            raise ValueError(
                f"The loss or gradient of {label} is not finite at step {step}; the last save is intact.\n"
                "Start a new run with a lower learning_rate."
            )


def advance(members: Sequence[Member], engine: Engine, monitor: Monitor | None) -> int | None:
    """Train to the end of the schedule, or until a signal, whose number is returned."""
    recipe, seed = members[0].recipe, members[0].seed
    first, milestones = min(member.learner.step for member in members), recipe.milestones()
    sources = [member.arm.source for member in members]
    written = members if engine.is_leader else []
    with (
        _deferred_signals() as signals,
        arm_threads(len(members), engine) as threads,
        closing(feed(recipe, sources, seed, first, engine.n_workers, engine.slots)) as steps,
        closing(Progress(recipe, first, shown=engine.is_leader)) as progress,
    ):
        saved_at = time.monotonic()
        for step in range(first + 1, recipe.steps + 1):
            began = time.monotonic()
            try:
                batches = dict(zip(members, next(steps), strict=True))
            except (ValueError, OSError):
                _save(written)
                raise
            waited = time.monotonic() - began
            # An arm that is ahead, as when another joins the run, waits for the rest.
            due = [member for member in members if member.learner.step < step]
            updates = [threads.submit(member.learner.update, batches[member]) for member in due]
            losses = {member.label: update.result() for member, update in zip(due, updates, strict=True)}
            _check_finite(losses, step)
            for member in due:
                member.note_update(losses[member.label], time.monotonic() - began)
                if step in milestones and member in written:
                    member.keep_milestone()
            progress.advance(losses, waited)
            if stop := engine.largest(signals[0] if signals else 0):
                _save(written)
                return stop
            if written and (step == recipe.steps or time.monotonic() - saved_at > SAVE_SECONDS):
                _save(written)
                if monitor is not None and (step == recipe.steps or monitor.is_due()):
                    # In an arm's thread, which has the arms' share of the cores.
                    threads.submit(monitor.observe, due).result()
                saved_at = time.monotonic()
    return None
