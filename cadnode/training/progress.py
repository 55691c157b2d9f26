"""Shows a run's progress: as bars on a terminal, and otherwise as timestamped lines."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from rich.progress import Progress

_LOG_INTERVAL_STEPS = 250

Item = TypeVar("Item")


@dataclass(frozen=True)
class RunProgress:
    """The progress of a run, or of one of its splits."""

    bars: Progress
    split: str = ""

    def track(self, items: Sequence[Item], task: str, item_name: str = "images") -> Iterable[Item]:
        """Returns an iterable over `items` that shows the progress of `task`."""
        self._log(f"{task}: {len(items)} {item_name}")
        return self.bars.track(items, description=self._add_split_prefix(task))

    def track_steps(self, network: str, total: int, completed: int) -> Callable[[int, float], None]:
        """Returns a function that shows a network's step and loss."""
        bar = self.bars.add_task(self._add_split_prefix(network), total=total, completed=completed)

        def update(step: int, loss: float) -> None:
            self.bars.update(bar, completed=step, description=self._add_split_prefix(f"{network}, loss {loss:.2f}"))
            if step in (completed + 1, total) or step % _LOG_INTERVAL_STEPS == 0:
                self._log(f"{network}: step {step} of {total}, loss {loss:.2f}")

        return update

    def print_message(self, text: str) -> None:
        """Prints a line."""
        self.bars.console.print(self._add_split_prefix(text), markup=False, highlight=False)

    def _log(self, text: str) -> None:
        if not self.bars.console.is_terminal:
            self.print_message(f"{text} ({time.strftime('%H:%M:%S')})")

    def _add_split_prefix(self, text: str) -> str:
        return f"{self.split}: {text}" if self.split else text
