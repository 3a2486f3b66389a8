"""BiAG's three modules: SCM, WSA and WPAA. Each handles one session's new classes."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fscil_jax.algebra import cosine

New = Float[Array, "new d"]
Old = Float[Array, "c d"]


class Attention(nn.Module):
    """softmax(Q K^T / sqrt(D)) V over the rows that `mask` keeps (Equations 11 and 17).

    With `projected`, queries and keys pass through learned matrices. Without, they are compared
    by their cosine, at a learned temperature.
    """

    projected: bool

    @nn.compact
    def __call__(self, queries: Array, keys: Array, values: Array, mask: Bool[Array, " c"]) -> New:
        keys, values = (jnp.where(mask[:, None], x, 0) for x in (keys, values))
        width = values.shape[-1]
        if self.projected:
            queries = nn.Dense(width, use_bias=False, name="query")(queries)
            keys = nn.Dense(width, use_bias=False, name="key")(keys)
            logits = queries @ keys.T / jnp.sqrt(width)
        else:
            log_scale = self.param("log_scale", nn.initializers.constant(jnp.log(16.0)), ())
            logits = jnp.exp(log_scale) * cosine(queries, keys)
        shares = nn.softmax(jnp.where(mask[None], logits, -1e9))
        self.sow("intermediates", "shares", shares)
        return shares @ values


class SCM(nn.Module):
    """The semantic conversion module, between prototypes and weights (Equations 7, 8, 12, 18).

    An MLP with `hidden` units, or one `linear` layer. A `residual` SCM starts as the identity.
    """

    hidden: int
    linear: bool = False
    residual: bool = False

    @nn.compact
    def __call__(self, x: New) -> New:
        y = x if self.linear else nn.relu(nn.Dense(self.hidden, name="hidden")(x))
        initialiser = nn.initializers.zeros if self.residual else nn.initializers.lecun_normal()
        y = nn.Dense(x.shape[-1], kernel_init=initialiser, name="out")(y)
        return x + y if self.residual else y


class WSA(nn.Module):
    """Weight self-attention among the new classes: W_s of Equations 9 to 11."""

    projected: bool

    @nn.compact
    def __call__(self, q_w: New, previous: New, is_new: Bool[Array, " new"]) -> New:
        query = q_w + previous
        return Attention(self.projected, name="attention")(query, query, previous, is_new)


class WPAA(nn.Module):
    """Weight and prototype analogical attention to the old classes: W^t of Equations 13 to 17."""

    projected: bool

    @nn.compact
    def __call__(
        self, w_s: New, q_p: New, weights: Old, prototypes: Old, is_old: Bool[Array, " c"]
    ) -> New:
        query = jnp.concatenate([w_s, q_p], axis=-1)
        key = jnp.concatenate([weights, prototypes], axis=-1)
        return Attention(self.projected, name="attention")(query, key, weights, is_old)
