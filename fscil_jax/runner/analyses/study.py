"""A finished run, as the analyses see it."""

import dataclasses
import functools
from typing import Any

from fscil_jax import progress
from fscil_jax.errors import require
from fscil_jax.methods.method import Method
from fscil_jax.methods.table import State
from fscil_jax.report import summary
from fscil_jax.runner import results, stages
from fscil_jax.storage import files, runs, workdir
from fscil_jax.tables import Table


@dataclasses.dataclass(frozen=True)
class Study:
    """Encoders and features are read from the run's stages when they are first needed."""

    run: stages.Run
    finished: runs.Finished

    def initial_encoder(self, name: str) -> stages.Keyed:
        """Returns an encoder before its training stages."""
        return stages.initial_encoder(self.run.experiment, self.run.data, name)

    @functools.cached_property
    def encoders(self) -> stages.Encoders:
        names = self.run.experiment.networks
        return {n: stages.train_encoder(self.run, n, self.initial_encoder(n)) for n in names}

    @functools.cached_property
    def features(self) -> stages.Embedded:
        return stages.embed_all(self.run, self.encoders)

    @property
    def main(self) -> tuple[str, Method]:
        """The method that the run saved, and its name."""
        return self.run.experiment.method, self.run.experiment.methods[self.run.experiment.method]

    def first[M](self, kind: type[M]) -> M:
        """Returns the run's first method of a kind."""
        found = [m for m in self.run.experiment.methods.values() if isinstance(m, kind)]
        require(found, f"this analysis needs a run with a {kind.__name__.lower()} method")
        return found[0]

    def fit(self, name: str, method: Method) -> State:
        """Returns the state after the base session."""
        return stages.fit(self.run, name, method, self.encoders, self.features)

    def last_state(self, name: str, method: Method) -> State:
        """Returns the state after the last session, with the split's own shots."""
        run = dataclasses.replace(
            self.run, experiment=dataclasses.replace(self.run.experiment, draws=0)
        )
        return stages.evaluate(run, method, self.fit(name, method), self.features)[0]

    def measure(
        self, name: str, method: Method, features: stages.Embedded | None = None
    ) -> dict[str, Any]:
        """Returns a method's entry of `results.json`, on the run's features or on others."""
        progress.log.info("measuring %s", name)
        base = self.fit(name, method)
        _, accuracies = stages.evaluate(self.run, method, base, features or self.features)
        return results.describe_method(accuracies, self.run.data.split)

    def table(self, title: str, label: str, rows: dict[str, dict[str, Any]]) -> Table:
        """Returns a table of what `measure` returned for each row."""
        title = f"{title}. {summary.split_line(self.finished.results['split'])}"
        table = summary.methods_table({"methods": rows}, title)
        return table._replace(header=[label, *table.header[1:]])

    def save(self, name: str, text: str) -> None:
        """Writes a file in the run's `analyses/`."""
        folder = self.finished.path / "analyses"
        files.make_folder(folder)
        workdir.write_text(folder / name, text)
        progress.log.info("saved %s", folder / name)
