"""What a sampler needs from a checkpoint. The command line supplies one that is kept on disk."""

from collections.abc import Callable

from bhgen_cli.arrays import Array

Arrays = dict[str, Array]


class Checkpoint:
    """Remembers nothing."""

    def load(self, key: str) -> Arrays | None:
        return None

    def save_finished(self, key: str, arrays: Arrays) -> None:
        """Keeps a result that will not change again."""

    def save_progress(self, key: str, snapshot: Callable[[], Arrays]) -> None:
        """Offers work in progress. `snapshot` is called only when a save is due."""
