"""The papers' equations in NumPy, written with loops and without the package."""

import jax
import numpy as np


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def softmax(x):
    e = np.exp(x - np.max(x))
    return e / e.sum()


def attention(params, queries, keys, values):
    rows = []
    for query in queries:
        if "query" in params:
            q = query @ params["query"]["kernel"]
            logits = [q @ (key @ params["key"]["kernel"]) / np.sqrt(len(q)) for key in keys]
        else:
            logits = [np.exp(params["log_scale"]) * unit(query) @ unit(key) for key in keys]
        rows.append(sum(a * value for a, value in zip(softmax(logits), values, strict=True)))
    return np.array(rows)


def scm(params, x):
    if "hidden" in params:
        x = np.maximum(x @ params["hidden"]["kernel"] + params["hidden"]["bias"], 0)
    return x @ params["out"]["kernel"] + params["out"]["bias"]


def wsa(params, q_w, previous):
    """Equations 9 to 11."""
    return attention(params["attention"], q_w + previous, q_w + previous, previous)


def wpaa(params, w_s, q_p, weights, prototypes):
    """Equations 13 to 17."""
    query, key = np.hstack([w_s, q_p]), np.hstack([weights, prototypes])
    return attention(params["attention"], query, key, weights)


def literal_generator(params, new, weights, prototypes, depth):
    q_l, weights, prototypes = (unit(x) * np.sqrt(new.shape[1]) for x in (new, weights, prototypes))
    output = np.tile(params["embedding"], (len(new), 1))
    for n in range(depth):
        w_s = wsa(params[f"wsa{n}"], scm(params["scm"], q_l), output)
        output = wpaa(params[f"wpaa{n}"], w_s, scm(params["scm"], q_l), weights, prototypes)
        q_l = scm(params["scm"], output) + q_l
    return output / np.sqrt(new.shape[1])


def correcting_generator(params, new, weights, prototypes, depth):
    q_l = w = unit(new)
    previous = w + params["embedding"]
    gain = np.full(len(new), np.exp(params["log_gain"]))
    for n in range(depth):
        q = q_l + scm(params["scm"], q_l)
        w = unit(w + params[f"wsa{n}_gate"] * wsa(params[f"wsa{n}"], q, previous))
        analogy = wpaa(params[f"wpaa{n}"], w, q, unit(weights), unit(prototypes))
        gain *= np.exp(params[f"wpaa{n}_gain"] * (1 - np.diag(w @ analogy.T)))
        previous = w = unit(w + params[f"wpaa{n}_gate"] * analogy)
        q_l = unit(w + scm(params["scm"], w) + q_l)
    return gain[:, None] * w


def randomised(shapes, seed=0):
    """Returns random parameters, so that no gate is zero and every path matters."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: np.float32(0.4 * rng.normal(size=x.shape)), shapes)
