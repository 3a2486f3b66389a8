"""A vision transformer (Dosovitskiy et al., 2021) that also serves DINOv2 and CLIP."""

import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fscil_jax.hardware.arithmetic import Arithmetic
from fscil_jax.models.convolution import Maps

Tokens = Float[Array, "n tokens d"]
_EARLIER = 3  # Blocks before the last whose class token is a view.


class Block(nn.Module):
    """Self-attention, then an MLP. DINOv2's LayerScale is folded into `mix` and `narrow`."""

    epsilon: float
    quick_gelu: bool
    dtype: str

    @nn.compact
    def __call__(self, x: Tokens, _: None) -> tuple[Tokens, Float[Array, "n d"]]:
        """Returns the tokens, and the class token again for the scan to collect."""
        n, tokens, width = x.shape
        dense = functools.partial(nn.Dense, dtype=self.dtype)
        norm = functools.partial(nn.LayerNorm, self.epsilon, dtype=self.dtype)

        # Attention and GELU are written out because, on a CPU, `jax.nn.dot_product_attention` and
        # `nn.gelu` each make the whole network a few per cent slower.
        qkv = dense(3 * width, name="qkv")(norm(name="attention_norm")(x))
        queries, keys, values = qkv.reshape(n, tokens, 3, -1, 64).transpose(2, 0, 3, 1, 4)
        logits = (queries @ keys.mT).astype(jnp.float32) / 8
        attended = nn.softmax(logits).astype(self.dtype) @ values
        x += dense(width, name="mix")(attended.swapaxes(1, 2).reshape(x.shape))

        y = dense(4 * width, name="widen")(norm(name="mlp_norm")(x)).astype(jnp.float32)
        y *= nn.sigmoid(1.702 * y) if self.quick_gelu else (1 + jax.lax.erf(y / 2**0.5)) / 2
        x += dense(width, name="narrow")(y)
        return x, x[:, 0]


class ViT(nn.Module):
    """Maps normalised images to class tokens of the last blocks, and means of patch tokens."""

    width: int  # 64 per attention head.
    patch: int
    epsilon: float
    depth: int = 12
    clip: bool = False  # A normalisation before the blocks, QuickGELU and a projection to 512.
    arithmetic: Arithmetic = Arithmetic()
    extras = ("centre",)

    @property
    def layers(self) -> dict[str, int]:
        blocks = range(max(1, self.depth - _EARLIER), self.depth)
        widths = dict.fromkeys([*(f"block{i}" for i in blocks), "patches"], self.width)
        return {**widths, "last": 512 if self.clip else self.width}

    @nn.compact
    def __call__(self, x: Maps, train: bool = False) -> dict[str, Float[Array, "n d"]]:
        chex.assert_is_divisible(x.shape[1], self.patch)
        n, grid, dtype = len(x), x.shape[1] // self.patch, self.arithmetic.dtype
        x = x.reshape(n, grid, self.patch, grid, -1).swapaxes(2, 3).reshape(n, grid * grid, -1)
        x = nn.Dense(self.width, dtype=dtype, name="patches")(x).astype(jnp.float32)
        normal = nn.initializers.normal(0.02)
        x = jnp.concatenate([self.param("token", normal, (1, 1, self.width)).repeat(n, 0), x], 1)
        x += self.param("positions", normal, (1, *x.shape[1:]))
        if self.clip:
            x = nn.LayerNorm(self.epsilon, name="first_norm")(x)

        # The blocks are one function of stacked parameters, so they compile once.
        stack = nn.scan(Block, {"params": 0}, split_rngs={"params": True}, length=self.depth)
        x, tokens = stack(self.epsilon, self.clip, dtype, name="blocks")(x, None)

        norm = nn.LayerNorm(self.epsilon, name="norm")
        tokens = norm(tokens)
        last = nn.Dense(512, use_bias=False, name="out")(tokens[-1]) if self.clip else tokens[-1]
        views = {f"block{i + 1}": token for i, token in enumerate(tokens)}
        patches, middle = norm(x[:, 1:]), slice(grid // 4, grid - grid // 4)
        centre = patches.reshape(n, grid, grid, -1)[:, middle, middle].mean((1, 2))
        views |= {"patches": patches.mean(1), "last": last, "centre": centre}
        return {name: views[name] for name in (*self.layers, *self.extras)}
