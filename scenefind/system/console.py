"""The shared console for progress and notices. It writes to stderr, so that stdout contains only results."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def announce_step(message: str) -> Iterator[None]:
    """Show `message` with a spinner while the block runs. If stderr is not a terminal, print `message` once."""
    if console.is_terminal:
        with console.status(message):
            yield
    else:
        console.print(message)
        yield
