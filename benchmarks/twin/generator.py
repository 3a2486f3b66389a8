"""Both generators and their losses for one episode, on the product's parameters."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Params = dict[str, Tensor]
unit = functools.partial(functional.normalize, dim=-1)


def _attend(p: Params, name: str, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    path = f"{name}/attention"
    if f"{path}/log_scale" in p:
        logits = p[f"{path}/log_scale"].exp() * unit(queries) @ unit(keys).T
    else:
        queries, keys = queries @ p[f"{path}/query/kernel"], keys @ p[f"{path}/key/kernel"]
        logits = queries @ keys.T / queries.shape[-1] ** 0.5
    return logits.softmax(-1) @ values


def _scm(p: Params, x: Tensor) -> Tensor:
    hidden = torch.addmm(p["scm/hidden/bias"], x, p["scm/hidden/kernel"]).relu()
    return torch.addmm(p["scm/out/bias"], hidden, p["scm/out/kernel"])


def literal(p: Params, depth: int, new: Tensor, weights: Tensor, prototypes: Tensor) -> Tensor:
    query, weights, prototypes = (unit(x) * new.shape[1] ** 0.5 for x in (new, weights, prototypes))
    keys, output = torch.cat([weights, prototypes], 1), p["embedding"].expand_as(query)
    for n in range(depth):
        query = _scm(p, output) + query if n else query
        converted = _scm(p, query)
        mixed = converted + output
        w_s = _attend(p, f"wsa{n}", mixed, mixed, output)
        output = _attend(p, f"wpaa{n}", torch.cat([w_s, converted], 1), keys, weights)
    return output


def correcting(p: Params, depth: int, new: Tensor, weights: Tensor, prototypes: Tensor) -> Tensor:
    weights, query = unit(weights), unit(new)
    keys = torch.cat([weights, unit(prototypes)], 1)
    output, previous, log_gain = query, query + p["embedding"], p["log_gain"]
    for n in range(depth):
        query = unit(output + _scm(p, output) + query) if n else query
        converted = query + _scm(p, query)
        mixed = converted + previous
        output = unit(output + p[f"wsa{n}_gate"] * _attend(p, f"wsa{n}", mixed, mixed, previous))
        analogy = _attend(p, f"wpaa{n}", torch.cat([output, converted], 1), keys, weights)
        log_gain = log_gain + p[f"wpaa{n}_gain"] * (1 - (output * analogy).sum(1, keepdim=True))
        previous = output = unit(output + p[f"wpaa{n}_gate"] * analogy)
    return log_gain.exp() * output


def episode_loss(
    spec: dict[str, Any],
    p: Params,
    base: dict[str, Tensor],
    queries: Tensor,
    new: Tensor,
    old: Tensor,
    shots: Tensor,
) -> Tensor:
    """`queries` is [classes, per class, d], normalised; the rest are rows of classes and images."""
    method, means = spec["method"], base["means"]
    if spec["kind"] == "biag_literal":
        weights = base["weights"]
        generated = literal(p, method["depth"], means[new], weights[old], means[old])
        return 1 - (unit(generated) * weights[new]).sum(1).mean()
    kept = means[old]
    generated = correcting(p, method["depth"], base["features"][shots].mean(1), kept, kept)
    logits = method["sharpness"] / base["lead"] * queries @ means.index_put((new,), generated).T
    cross_entropy = -logits.log_softmax(-1).diagonal(dim1=0, dim2=2).mean()
    return 1 - (unit(generated) * means[new]).sum(1).mean() + cross_entropy
