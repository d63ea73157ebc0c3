"""The progress bar behind `verbose=True`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

type Advance = Callable[[int], object]


def silent(_: int) -> None:
    """Ignore progress."""


@contextmanager
def progress(verbose: bool | int, total: int | None, unit: str) -> Iterator[Advance]:
    """Yield a function to call with each amount of work done."""
    if not verbose:
        yield silent
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, unit=unit) as bar:
        yield lambda amount: bar.update(min(amount, total - bar.n) if total else amount)
