"""A bar on a terminal; in a log file, one line for each finished dataset."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

logger = logging.getLogger(__name__)


class Progress:
    def __init__(self, total: int) -> None:
        self.total = total
        self.done = 0
        self.started = time.monotonic()
        # `disable=None` hides the bar unless standard error is a terminal.
        self.bar = tqdm(total=total, unit="fit", disable=None, leave=False, dynamic_ncols=True, smoothing=0.05)

    def start_fit(self, dataset: str, label: str) -> None:
        self.bar.set_postfix_str(f"{dataset}, {label}")

    def finish_fit(self) -> None:
        self.done += 1
        self.bar.update()

    def finish_dataset(self, dataset: str) -> None:
        if self.bar.disable:
            elapsed = tqdm.format_interval(time.monotonic() - self.started)
            logger.info("[%d/%d, %s] %s", self.done, self.total, elapsed, dataset)


@contextmanager
def show_progress(total: int) -> Iterator[Progress]:
    progress = Progress(total)
    with progress.bar:
        if progress.bar.disable:
            yield progress
        else:
            with logging_redirect_tqdm([logging.getLogger("gistbench")]):
                yield progress
