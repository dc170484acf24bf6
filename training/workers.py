"""Generator processes, each on a pipe of its own.

A process pool shares one pipe among its workers, and waits for ever if one is killed halfway through an answer.
"""

import multiprocessing
import signal
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

from training.batches import Group, GroupKey

Generate = Callable[[GroupKey], Group]


def _serve(pipe: Connection, generate: Generate) -> None:
    """Leaves signals to the trainer, which saves first, and ends when the trainer's end of the pipe closes."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    with suppress(EOFError, OSError):
        while True:
            key = pipe.recv()
            answer: Group | ValueError
            try:
                answer = generate(key)
            except ValueError as error:
                answer = error
            except Exception as error:
                answer = ValueError(f"Generating tables failed: {type(error).__name__}: {error}")
            pipe.send(answer)


class Workers:
    def __init__(self, generate: Generate, count: int) -> None:
        # A forked copy of a process that has started torch's threads can deadlock.
        context = multiprocessing.get_context("spawn")
        self._idle: SimpleQueue[Connection] = SimpleQueue()
        self._processes = []
        for _ in range(count):
            ours, theirs = context.Pipe()
            self._processes.append(context.Process(target=_serve, args=(theirs, generate)))
            self._processes[-1].start()
            theirs.close()
            self._idle.put(ours)
        self._threads = ThreadPoolExecutor(count)

    def _ask(self, key: GroupKey) -> Group:
        pipe = self._idle.get()
        try:
            pipe.send(key)
            answer = pipe.recv()
        except (EOFError, OSError) as error:
            raise ChildProcessError(
                "A generator process died, perhaps for lack of memory; the last save is intact. Try fewer --workers."
            ) from error
        finally:
            self._idle.put(pipe)
        if isinstance(answer, ValueError):
            raise answer
        return answer

    def submit(self, key: GroupKey) -> Future[Group]:
        return self._threads.submit(self._ask, key)

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()
        self._threads.shutdown(cancel_futures=True)
