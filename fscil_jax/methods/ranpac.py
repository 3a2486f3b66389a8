"""RanPAC (McDonnell et al., 2023): ridge regression on random ReLU features."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.scipy import linalg
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from fscil_jax.errors import require_range
from fscil_jax.methods import table
from fscil_jax.methods.method import Base, Method
from fscil_jax.methods.table import State
from fscil_jax.training.task import Train, train_at_once


@dataclasses.dataclass(frozen=True)
class RanPAC(Method):
    """After each session, the weights solve (H'H + λI) W = H'Y for all images so far.

    H holds the images' random features, and Y their one-hot labels. No image is kept: the state has
    the inverse of the matrix on the left, and a session updates it by recursive least squares.
    """

    width: int = 2000  # How many random features there are.
    ridge: float = 5.0  # λ, as a multiple of the mean of the base session's diagonal of H'H.
    balance: float = 1.0  # 0 weighs all images alike, as the paper does, and 1 all classes.
    can_forget = False

    def __post_init__(self) -> None:
        require_range(self, "width", low=1, high=30_000)
        require_range(self, "ridge", low=0.001)
        require_range(self, "balance", low=0, high=1)

    def fit(self, key: PRNGKeyArray, base: Base, train: Train = train_at_once) -> State:
        shared = {"projection": jax.random.normal(key, (base.features.shape[1], self.width))}
        statistics, hidden, targets = self.summarise(
            State(shared, {}, jnp.zeros((0, self.width))), base.features, base.labels, base.classes
        )
        gram, identity = hidden.T @ hidden, jnp.eye(self.width)
        ridge = self.ridge * jnp.maximum(gram.diagonal().mean(), 1e-12)
        inverse = linalg.cho_solve(linalg.cho_factor(gram + ridge * identity), identity)
        return State(shared | {"inverse": inverse}, statistics, targets.T @ hidden @ inverse)

    def query(self, state: State, features: Float[Array, "n d"]) -> Float[Array, "n width"]:
        return jax.nn.relu(features @ state.shared["projection"])

    def summarise(self, state: State, features: Array, labels: Array, classes: int) -> PyTree:
        """Returns the classes' counts, and the session's rows of H and of Y."""
        count = table.summarise({}, labels, classes)["count"]
        scale = count[labels][:, None] ** (-self.balance / 2)  # The error is squared.
        hidden, targets = self.query(state, features), jax.nn.one_hot(labels, classes)
        return {"count": count}, scale * hidden, scale * targets

    def add(self, state: State, rows: Int[Array, " new"], statistics: PyTree) -> State:
        counts, hidden, targets = statistics
        targets = targets @ jax.nn.one_hot(rows, len(state.weights))  # A column for every row.
        spread = hidden @ state.shared["inverse"]
        gain = jnp.linalg.inv(jnp.eye(len(hidden)) + spread @ hidden.T) @ spread
        return State(
            state.shared | {"inverse": state.shared["inverse"] - gain.T @ spread},
            table.added(state.statistics, rows, counts),
            state.weights + (targets - hidden @ state.weights.T).T @ gain,
        )
