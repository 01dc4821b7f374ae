"""Show how far a run is. It prints whole lines, because the bars of several processes would overwrite each other."""

import sys
import time

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 30
LINE_WIDTH = 79  # A line covers the bar of the whole grid, which is then drawn below it.


class Progress:
    """The progress of the run called ``name``."""

    def __init__(self, name: str, epochs: int) -> None:
        self.name, self.epochs = name, epochs
        self._first: tuple[int, float] | None = None  # The first batch of this process, and when it ended.
        self._last_line = 0.0

    def say(self, text: str) -> None:
        print("\r" + f"{self.name}: {text}".ljust(LINE_WIDTH), file=sys.stderr, flush=True)
        self._last_line = time.monotonic()

    def on_batch(self, done: int, total: int) -> None:
        """Report the first batch, and then one every half minute."""
        now = time.monotonic()
        place = f"epoch {(done - 1) * self.epochs // total + 1} of {self.epochs}, batch {done} of {total}"
        if self._first is None:
            self._first = done, now
            self.say(place)
        elif now - self._last_line >= SECONDS_BETWEEN_LINES:
            first_batch, start = self._first
            seconds_left = (now - start) / (done - first_batch) * (total - done)
            self.say(f"{place}, {tqdm.format_interval(seconds_left)} left")
