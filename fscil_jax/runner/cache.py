"""Where a run keeps its stages: `checkpoints/<name>-<hash>`."""

import dataclasses
from typing import Any

from etils import epath

from fscil_jax import progress
from fscil_jax.errors import printable
from fscil_jax.hardware import hosts
from fscil_jax.hashing import fingerprint
from fscil_jax.storage import files


@dataclasses.dataclass(frozen=True)
class Cache:
    """With `fresh`, each stage is emptied when this launch first asks for it."""

    folder: epath.Path
    fresh: bool = False
    opened: set[str] = dataclasses.field(default_factory=set)
    # Methods' results from the earlier runs of this launch, during which no code can change.
    evaluated: dict[str, Any] = dataclasses.field(default_factory=dict)

    def stage(self, name: str, *inputs: Any, made_from: str = "") -> epath.Path:
        """Returns a stage's folder. It is found by its inputs alone; the name is for people.

        Inputs are settings, pixels and traces, which are the same on all hardware. Trained weights
        and features are not, and differ if their stage is computed again. So a hash of those goes
        in `made_from`, and a stage that was made from others is emptied.
        """
        key = fingerprint(*inputs)[:16]
        discard = self.fresh and key not in self.opened
        self.opened.add(key)

        def find() -> str:
            stored = sorted(self.folder.iterdir()) if self.folder.exists() else []
            path = next((p for p in stored if p.name.endswith(key)), self.folder / f"{name}-{key}")
            _open(path, made_from, discard)
            return path.name

        return self.folder / hosts.once(find)


def announce(label: str, action: str, folder: epath.Path) -> None:
    """Tells the user of a reuse. As a warning, it also shows in programs that set up no logging."""
    progress.log.warning("%s: %s %s", label, action, printable(str(folder)))


def _open(path: epath.Path, made_from: str, discard: bool) -> None:
    record = path / "made_from.txt"
    is_current = (record.read_text() if record.exists() else "") == made_from
    if discard or not is_current:
        files.remove_folder(path)
    if made_from and not path.exists():
        files.make_folder(path)
        record.write_text(made_from)
