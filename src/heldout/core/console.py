"""Terminal output: progress bars on a terminal, and plain lines in a log."""

import sys
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_REDRAWS = 0.1
_MIN_OBSERVED_SECONDS = 3
_MIN_OBSERVED_FRACTION = 0.1
_MAX_RATE_RATIO = 1.4


def print_status(message: str) -> None:
    print(message, flush=True)


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def throttle[**P](
    function: Callable[P, None], seconds: float, delay: float = 0
) -> Callable[P, None]:
    """Drop the calls within `delay` seconds from now, or within `seconds` of the last one."""
    due = time.monotonic() + delay

    def call_if_due(*args: P.args, **kwargs: P.kwargs) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + seconds
            function(*args, **kwargs)

    return call_if_due


def estimate_seconds_left(samples: list[tuple[float, float]], total: float) -> float | None:
    """Extrapolate (time, amount done) samples, or return None until their rate is steady.

    Timing starts at the first sample, which leaves start-up out of the rate.
    """
    if len(samples) < 3:
        return None
    (start, first), (now, done) = samples[0], samples[-1]
    middle_time, middle = samples[min(bisect_left(samples, ((start + now) / 2,)), len(samples) - 2)]
    is_early = now - start < _MIN_OBSERVED_SECONDS or (
        done - first < _MIN_OBSERVED_FRACTION * total and now - start < 20 * _MIN_OBSERVED_SECONDS
    )
    if is_early or not (first < middle < done and start < middle_time < now):
        return None
    rates = (middle - first) / (middle_time - start), (done - middle) / (now - middle_time)
    return (total - done) / rates[1] if max(rates) < _MAX_RATE_RATIO * min(rates) else None


class ProgressCallback:
    """Takes the amount done so far and a short status."""

    def __init__(self, total: float | None, display: Callable[[float, str], None]) -> None:
        self._total, self._display = total, display
        self._samples: list[tuple[float, float]] = []

    def __call__(self, done: float, status: str = "", is_total_known: bool = True) -> None:
        """`is_total_known` is false while the job may still end far short of its total."""
        now = time.monotonic()
        if done and (not self._samples or now - self._samples[-1][0] > _SECONDS_BETWEEN_REDRAWS):
            self._samples.append((now, done))
        seconds = (
            self._total and is_total_known and estimate_seconds_left(self._samples, self._total)
        )
        estimate = (
            f"about {timedelta(seconds=round(seconds))} left" if seconds and seconds > 1 else ""
        )
        self._display(done, ", ".join(filter(None, [estimate, status])))


@contextmanager
def show_progress(title: str, total: float | None) -> Iterator[ProgressCallback]:
    """Show how far a job is, and the time left once that can be estimated."""

    def write_line(done: float, status: str) -> None:
        fraction = f"{done / total:.0%}" if total else ""
        print_status(f"{title}: {', '.join(filter(None, [fraction, status]))}")

    if not sys.stdout.isatty():
        yield ProgressCallback(total, throttle(write_line, _SECONDS_BETWEEN_LINES, delay=2))
        return
    from rich.progress import Progress, TextColumn

    columns = (
        *Progress.get_default_columns()[:3],
        TextColumn("{task.fields[status]}", markup=False),
    )
    # No refresh thread, because workers are forked while the bar is shown.
    with Progress(*columns, auto_refresh=False, transient=True) as bar:
        task = bar.add_task(title, total=total, status="")

        def redraw(done: float, status: str) -> None:
            bar.update(task, completed=done, status=status, refresh=True)

        yield ProgressCallback(total, throttle(redraw, _SECONDS_BETWEEN_REDRAWS))
