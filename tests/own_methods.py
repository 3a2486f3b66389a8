"""Methods that go beyond the class table's defaults, each in another way."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from fscil_jax.algebra import unit
from fscil_jax.methods import Prototype, table
from fscil_jax.methods.method import Method
from fscil_jax.methods.table import State


def mean_of_seen(state):
    return table.prototypes(state.statistics).sum(0, keepdims=True) / state.seen.sum()


class Recentring(Method):
    """Its `add` changes `shared`, which its `query` reads, and rewrites every weight."""

    def fit(self, key, base, train=None):
        return self._recentred(State({}, base.statistics(), base.means()))

    def add(self, state, rows, statistics):
        return self._recentred(super().add(state, rows, statistics))

    def query(self, state, features):
        return unit(features - state.shared["centre"])

    def _recentred(self, state):
        centre = 3 * mean_of_seen(state)
        weights = unit(table.prototypes(state.statistics) - centre)
        return State({"centre": centre}, state.statistics, weights)


class QueryReadsTable(Prototype):
    def query(self, state, features):
        return unit(features - 3 * mean_of_seen(state))


class Fading(Prototype):
    """Its queries are fixed, but each session shortens the weights of all earlier classes."""

    def add(self, state, rows, statistics):
        return super().add(state._replace(weights=0.7 * state.weights), rows, statistics)


class Distance(Prototype):
    """Its own `score`, which also forgets to mask the unseen rows."""

    def score(self, state, features):
        return -jnp.abs(features[:, None] - table.prototypes(state.statistics)[None]).sum(-1)


class Ridge(Method):
    """Solves for all weights in each session, on wider features, and keeps no "total"."""

    def fit(self, key, base, train=None):
        shared = {"map": jax.random.normal(key, (base.features.shape[1], 24)), "gram": jnp.eye(24)}
        sums = {"count": jnp.zeros(base.classes), "sums": jnp.zeros((base.classes, 24))}
        state = State(shared, sums, sums["sums"])
        session = self.summarise(state, base.features, base.labels, base.classes)
        return self.add(state, jnp.arange(base.classes), session)

    def query(self, state, features):
        return jax.nn.relu(unit(features) @ state.shared["map"])

    def summarise(self, state, features, labels, classes):
        wide = self.query(state, features)
        count, sums = table.summarise(wide, labels, classes).values()
        return {"count": count, "sums": sums}, wide.T @ wide

    def add(self, state, rows, session):
        sums, gram = session
        sums = jax.tree.map(lambda old, new: old.at[rows].add(new), state.statistics, sums)
        shared = state.shared | {"gram": state.shared["gram"] + gram}
        return State(shared, sums, jnp.linalg.solve(shared["gram"], sums["sums"].T).T)


class Memory(NamedTuple):
    features: jax.Array
    labels: jax.Array


@dataclasses.dataclass(frozen=True)
class Rehearsing(Prototype):
    """Takes noisy Adam steps on a memory of shots that grows, and keeps Adam's state and a key."""

    def fit(self, key, base, train=None):
        memory = Memory(unit(base.features[:0]), jnp.asarray(base.labels[:0]))
        shared = {"memory": memory, "key": key, "scale": {0: jnp.float32(5)}, "sessions": 0}
        shared["adam"] = optax.adam(0.5).init(shared["scale"])
        return super().fit(key, base)._replace(shared=shared)

    def summarise(self, state, features, labels, classes):
        return super().summarise(state, features, labels, classes), unit(features), labels

    def add(self, state, rows, session):
        sums, features, labels = session
        state, shared = super().add(state, rows, sums), state.shared
        new = Memory(features, jnp.asarray(rows)[labels])
        memory = jax.tree.map(lambda a, b: jnp.concatenate([a, b]), shared["memory"], new)
        key, noise_key = jax.random.split(shared["key"])
        noisy = memory.features + 0.1 * jax.random.normal(noise_key, memory.features.shape)

        def loss(weights, scale):
            logits = table.masked(state, scale[0] * noisy @ weights.T)
            return optax.softmax_cross_entropy_with_integer_labels(logits, memory.labels).mean()

        by_weights, by_scale = jax.grad(loss, (0, 1))(state.weights, shared["scale"])
        updates, adam = optax.adam(0.5).update(by_scale, shared["adam"])
        scale, sessions = optax.apply_updates(shared["scale"], updates), shared["sessions"] + 1
        shared = {"memory": memory, "key": key, "scale": scale, "sessions": sessions, "adam": adam}
        return State(shared, state.statistics, state.weights - by_weights)


ALL = [Recentring(), QueryReadsTable(), Fading(), Distance(), Ridge(), Rehearsing()]
