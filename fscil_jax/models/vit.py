"""A vision transformer (Dosovitskiy et al., 2021) that also serves DINOv2, CLIP and SigLIP."""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from fscil_jax.algebra import per_channel
from fscil_jax.hardware.arithmetic import Arithmetic
from fscil_jax.models import int8
from fscil_jax.models.convolution import Maps

Tokens = Float[Array, "n tokens d"]
Rows = tuple[int, ...] | None  # Positions of tokens; None is all of them.
# The class token, or else the mean patch, after each block but the last; and the last one's tokens.
Passed = tuple[list[Array], Callable[[Rows], Array]]
_EARLIER = 3  # Blocks before the last whose class token is a view.
_NORMAL = nn.initializers.normal(0.02)

# Attention and GELU are written out because, on a CPU, `jax.nn.dot_product_attention` and
# `nn.gelu` each make the whole network a few per cent slower.
# GELU is x times the normal distribution function of x. These are that function, and two stand-ins.
GATES = {
    "gelu": lambda x: (1 + jax.lax.erf(x / 2**0.5)) / 2,
    "gelu_tanh": lambda x: (1 + jnp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "quick_gelu": lambda x: nn.sigmoid(1.702 * x),
}


def attend(
    queries: Float[Array, "n heads q e"],
    keys: Float[Array, "n heads tokens e"],
    values: Float[Array, "n heads tokens e"],
    dtype: str,
) -> Float[Array, "n q d"]:
    """Returns each query's weighted mean of the values, with the heads side by side.

    The two products are rounded to `dtype`.
    """
    n, _, count, head_width = queries.shape
    product = functools.partial(jnp.einsum, preferred_element_type=dtype)
    logits = product("nhqe,nhke->nhqk", queries, keys).astype(jnp.float32) / math.sqrt(head_width)
    attended = product("nhqk,nhke->nhqe", nn.softmax(logits).astype(values.dtype), values)
    return attended.swapaxes(1, 2).reshape(n, count, -1)


class _Layers(nn.Module):
    """What a block and attention pooling are both made of."""

    heads: int
    mlp_width: int
    activation: str
    epsilon: float
    dtype: str
    in_int8: tuple[str, ...]  # The names of the dense layers that round to 8 bits.

    @property
    def _between(self) -> str:
        """The type between layers. Those that round to 8 bits start from float32."""
        return "float32" if self.in_int8 else self.dtype

    @nn.nowrap
    def _dense(self, name: str, width: int, x: Array) -> Array:
        if name in self.in_int8:
            layer: PyTree = self.get_variable("params", name)
            return int8.product(x, layer["kernel"]) + per_channel(layer["bias"], x)
        return nn.Dense(width, dtype=self.dtype, name=name)(x)

    @nn.nowrap
    def _norm(self, name: str, x: Array) -> Array:
        return nn.LayerNorm(self.epsilon, dtype=self._between, name=name)(x)

    @nn.nowrap
    def _by_head(self, name: str, parts: int, x: Tokens) -> Float[Array, "parts n heads tokens e"]:
        """Returns several linear maps of the tokens, each divided among the heads."""
        n, tokens, width = x.shape
        mapped = self._dense(name, parts * width, x).astype(self.dtype)
        return mapped.reshape(n, tokens, parts, self.heads, -1).transpose(2, 0, 3, 1, 4)

    @nn.nowrap
    def _mlp(self, x: Tokens) -> Tokens:
        y = self._dense("widen", self.mlp_width, self._norm("mlp_norm", x)).astype(jnp.float32)
        return self._dense("narrow", x.shape[-1], y * GATES[self.activation](y))


class Block(_Layers):
    """Self-attention, then an MLP. DINOv2's LayerScale is folded into `mix` and `narrow`."""

    @nn.compact
    def __call__(self, x: Tokens, rows: Rows = None) -> Float[Array, "n rows d"]:
        """Returns the new tokens: all, or only those in `rows`, which still attend to all."""
        queries, keys, values = self._by_head("qkv", 3, self._norm("attention_norm", x))
        if rows is not None:
            x, queries = x[:, np.array(rows)], queries[:, :, np.array(rows)]
        x += self._dense("mix", x.shape[-1], attend(queries, keys, values, self._between))
        return x + self._mlp(x)


@jax.jit(static_argnums=(0, 3))  # So that equal blocks are traced once.
def _through(block: Block, params: PyTree, x: Tokens, rows: Rows) -> Any:
    return block.apply({"params": params}, x, rows)


class AttentionPooling(_Layers):
    """One learned token attends to the patches, then passes an MLP (Zhai et al., 2022)."""

    @nn.compact
    def __call__(self, patches: Tokens) -> Float[Array, "n d"]:
        n, _, width = patches.shape
        (query,) = self._by_head("query", 1, self.param("probe", _NORMAL, (1, 1, width)))
        keys, values = self._by_head("kv", 2, patches)
        attended = attend(query.repeat(n, 0), keys, values, self._between)
        x = self._dense("mix", width, attended).astype(jnp.float32)
        return (x + self._mlp(x))[:, 0]


class ViT(nn.Module):
    """Maps normalised images to class tokens of the last blocks, and means of patch tokens."""

    width: int
    patch: int
    epsilon: float
    depth: int = 12
    heads: int = 0  # 0 is one for each 64 of the width.
    mlp_width: int = 0  # 0 is four times the width.
    activation: str = "gelu"  # One of `GATES`.
    class_token: bool = True
    registers: int = 0  # Further learned tokens, which no view reads (Darcet et al., 2024).
    first_norm: bool = False  # A normalisation before the blocks, as in CLIP.
    # What `last` is: the class "token", "attention" over the patches, their "mean" after the final
    # normalisation, or the "norm_of_mean", which is their mean before it.
    pooling: str = "token"
    projection: int = 0  # The width of a linear layer after the pooling, as in CLIP; 0 is none.
    arithmetic: Arithmetic = Arithmetic()
    int8: bool = False  # Whether the blocks' dense layers round to 8 bits, when frozen on a CPU.
    extras = ("centre",)

    @property
    def layers(self) -> dict[str, int]:
        blocks = range(max(1, self.depth - _EARLIER), self.depth)
        widths = dict.fromkeys([*(f"block{i}" for i in blocks), "patches"], self.width)
        return {**widths, "last": self.projection or self.width}

    @nn.compact
    def __call__(self, x: Maps, train: bool = False) -> dict[str, Float[Array, "n d"]]:
        grid, first_patch = x.shape[1] // self.patch, self.class_token + self.registers
        is_frozen_on_a_cpu = not (
            train or self.is_initializing() or self.arithmetic.convolution == "xla"
        )
        blocks = self._unrolled if is_frozen_on_a_cpu else self._scanned
        summaries, final = blocks(self._tokens(x, grid))

        norm = nn.LayerNorm(self.epsilon, name="norm")
        x = final(None)[:, first_patch:]
        patches = norm(x)
        if self.pooling == "token":
            last = norm(final((0,)))[:, 0]
        elif self.pooling == "attention":
            layers = ("kv", "widen", "narrow") if self.int8 and is_frozen_on_a_cpu else ()
            last = AttentionPooling(*self._fields(layers), name="pooling")(patches)
        else:
            last = patches.mean(1) if self.pooling == "mean" else norm(x.mean(1))
        if self.projection:
            last = nn.Dense(self.projection, use_bias=False, name="out")(last)

        middle = range(grid // 4, grid - grid // 4)
        centre = norm(final(tuple(first_patch + grid * i + j for i in middle for j in middle)))
        views = {f"block{i + 1}": norm(summary) for i, summary in enumerate(summaries)}
        views |= {"patches": patches.mean(1), "last": last, "centre": centre.mean(1)}
        return {name: views[name] for name in (*self.layers, *self.extras)}

    @nn.nowrap
    def _scanned(self, x: Tokens) -> Passed:
        """Runs the blocks as one function of their stacked parameters, which compiles once."""

        def step(block: Block, x: Tokens, _: None) -> tuple[Tokens, Array]:
            x = block(x)
            return x, self._summary(x)

        scan = nn.scan(step, {"params": 0}, split_rngs={"params": True}, length=self.depth)
        x, summaries = scan(Block(*self._fields(()), name="blocks"), x, None)
        return list(summaries[:-1]), lambda rows: x if rows is None else x[:, np.array(rows)]

    @nn.nowrap
    def _unrolled(self, x: Tokens) -> Passed:
        """Runs the blocks one by one, as a CPU's loop would copy each one's weights in each call.

        The last block then runs only for the tokens that a view reads.
        """

        def block(i: int, x: Tokens, rows: Rows = None) -> Array:
            # Rounding in the first MLP would double the error of the whole network.
            layers = ("qkv", "mix", "widen", "narrow") if i else ("qkv", "mix")
            fields = self._fields(layers if self.int8 else ())
            stacked: PyTree = self.get_variable("params", "blocks")
            params = jax.tree.map(lambda p: jax.lax.index_in_dim(p, i, keepdims=False), stacked)
            return _through(Block(*fields, parent=None), params, x, rows)

        summaries = []
        for i in range(self.depth - 1):
            x = block(i, x)
            summaries.append(self._summary(x))
        return summaries, functools.partial(block, self.depth - 1, x)

    @nn.nowrap
    def _fields(self, in_int8: tuple[str, ...]) -> tuple[Any, ...]:
        heads, mlp_width = self.heads or self.width // 64, self.mlp_width or 4 * self.width
        return heads, mlp_width, self.activation, self.epsilon, self.arithmetic.dtype, in_int8

    @nn.nowrap
    def _summary(self, x: Tokens) -> Float[Array, "n d"]:
        return x[:, 0] if self.class_token else x[:, self.registers :].mean(1)

    @nn.nowrap
    def _tokens(self, x: Maps, grid: int) -> Tokens:
        """Returns the blocks' input: any class token, any registers, then the patches by row."""
        n, side = len(x), grid * self.patch

        def learned(name: str, count: int) -> Array:
            return self.param(name, _NORMAL, (1, count, self.width)).repeat(n, 0)

        x = x[:, :side, :side]  # As in PyTorch, pixels beyond the last whole patch are not read.
        x = x.reshape(n, grid, self.patch, grid, -1).swapaxes(2, 3).reshape(n, grid * grid, -1)
        x = nn.Dense(self.width, dtype=self.arithmetic.dtype, name="patches")(x).astype(jnp.float32)
        if self.class_token:
            x = jnp.concatenate([learned("token", 1), x], 1)
        x += self.param("positions", _NORMAL, (1, *x.shape[1:]))
        if self.registers:
            token, patches = jnp.split(x, [int(self.class_token)], 1)
            x = jnp.concatenate([token, learned("registers", self.registers), patches], 1)
        return nn.LayerNorm(self.epsilon, name="first_norm")(x) if self.first_norm else x
