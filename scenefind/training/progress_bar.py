"""A progress bar for the loops of `train` and `eval`."""

from collections.abc import Iterable, Sequence

from rich.progress import track

from scenefind.system.console import console


def track_progress[T](items: Sequence[T], description: str) -> Iterable[T]:
    """Iterate over `items`, with a transient progress bar if stderr is a terminal."""
    return track(items, description, console=console, transient=True, disable=not console.is_terminal)
