# %% [markdown]
# # Functional machine learning, by way of few-shot learning
#
# We train an encoder on 60 kinds of glyph, then add 40 more from five images each. On the way
# come six patterns that make up nearly all of fscil-jax, each with the mistake that it prevents.
#
# Run it with `python examples/tutorial.py`, which saves its plots in `runs/tutorial`, or open it
# as a notebook: `pip install jupytext`, then `jupytext --to notebook examples/tutorial.py`. It
# needs no download.

# %%
import functools
import pathlib
import tempfile
import time

import chex
import flax
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

from fscil_jax import embedding, hardware, sessions
from fscil_jax.algebra import cosine
from fscil_jax.data import glyphs, protocol
from fscil_jax.methods import BiAG, Calibrated, Prototype, table
from fscil_jax.methods.method import Base
from fscil_jax.models.encoder import Encoder, EncoderSettings, Frozen
from fscil_jax.models.memory import SoftabsMemory, softabs
from fscil_jax.storage import checkpoints
from fscil_jax.training import episodes, meta
from fscil_jax.training.supervised import Recipe, supervised_task

FOLDER = pathlib.Path("runs/tutorial")
FOLDER.mkdir(parents=True, exist_ok=True)


def seconds(function):
    """Returns the time of a second call. The first may compile, and JAX returns before it ends."""
    jax.block_until_ready(function())
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


data = glyphs.load(FOLDER)
split = protocol.split(data, protocol.DataSettings(name="glyphs"))
plt.figure(figsize=(10, 1.2))
plt.imshow(np.hstack(data.images[split.test.rows[::200]]))
plt.axis("off")
plt.savefig(FOLDER / "glyphs.png")

# %% [markdown]
# ## 1. Parameters are values
#
# A Flax module is only a description, and its numbers are a nested dictionary that you hold.
# Training is a function from one such value to the next, so the untrained encoder is still there
# afterwards.

# %%
encoder = Encoder(EncoderSettings("tiny", head="cosine"), data.preprocessing, classes=60)
machine = hardware.detect()
recipe = Recipe(epochs=8, batch_size=64, schedule="one_cycle", flip=False, cutmix=0.0)
fast = encoder.clone(arithmetic=machine.arithmetic)
task = supervised_task(fast, recipe, 0, data.images[split.base.rows], split.base.labels)

untrained = task.init()
trained, log = machine.jit(task.run)(untrained, task.data, task.inputs(np.arange(task.steps)))
trained = jax.device_get(trained)
print(f"loss {log['loss'][0]:.2f} -> {log['loss'][-1]:.2f}")


def features(variables, part):
    return embedding.embedder(Frozen(encoder, variables), machine)(data.images[part.rows])["last"]


# %% [markdown]
# The simplest classifier compares an image with each class's mean, its *prototype*.

# %%
for name, state in (("untrained", untrained), ("trained", trained)):
    train, test = features(state.variables, split.base), features(state.variables, split.test)
    prototypes = table.prototypes(table.summarise(train, split.base.labels, 60))
    correct = cosine(test, prototypes).argmax(-1) == split.test.labels
    print(f"{name}: {100 * correct[split.test.labels < 60].mean():.1f}% on the base classes")

# %% [markdown]
# **The mistake:** passing new classes' images through a network that was left in training mode.
# A mutable model then updates its batch statistics silently, and every old prototype is stale.
# Here a change has to be asked for, and it comes back as a new value.

# %%
new_images = data.images[split.pool.rows[:32]]
try:
    encoder.apply(trained.variables, new_images, train=True)
except flax.errors.ModifyScopeVariableError:
    print("refused: this call would change the batch statistics")
else:
    raise AssertionError("the statistics are frozen")

# %% [markdown]
# ## 2. Keys are explicit
#
# BiAG learns to write a new class's weight by rehearsing: in an *episode*, five base classes
# pretend to be new. The choice is a pure function of a key.
#
# **The mistake:** using one key twice, which repeats the "random" choice. The remedy, `fold_in`,
# also prevents a worse one. A hidden generator restarts with the process, so a resumed run sees
# other episodes than an unbroken run. A key made from the step's number does not.

# %%
key = jax.random.key(0)
same = [episodes.pseudo_split(key, 60, 5)[0].tolist() for step in range(2)]
fresh = [episodes.pseudo_split(jax.random.fold_in(key, n), 60, 5)[0].tolist() for n in range(2)]
print(f"one key:      {same}\nkey per step: {fresh}")
assert same[0] == same[1]
assert fresh[0] != fresh[1]

# %% [markdown]
# ## 3. Write one episode, then `vmap`
#
# `BiAG.episode_loss` knows nothing about batches. `vmap` adds the axis, and whatever does not
# depend on the episode's key, such as the work on old classes, is done once for all episodes.

# %%
base = Base(jnp.asarray(train), split.base.labels, classes=60, ways=5, shots=5)
biag = BiAG()
rehearsal = biag.task(key, base)
params, keys = rehearsal.init().variables["params"], jax.random.split(key, 64)

one = jax.jit(functools.partial(biag.episode_loss, 5, 5, params, rehearsal.data, key))
many = jax.jit(jax.vmap(one))
np.testing.assert_allclose(many(keys), [one(k) for k in keys], rtol=1e-3)
separate = list(keys)
print(f"vmap is {seconds(lambda: list(map(one, separate))) / seconds(lambda: many(keys)):.1f}x")

# %% [markdown]
# **The mistake:** batching by hand, and broadcasting over the wrong axis. BiAG's Equation 4 is the
# mean of each class's *own* cosine. The mean over all pairs has the same shape and also falls in
# training, but it is not zero for a perfect answer.

# %%
perfect = base.means()[:5]
print(f"own cosines: {episodes.analogical_loss(perfect, perfect):.2f}")
print(f"all pairs:   {1 - cosine(perfect, perfect).mean():.2f}")

# %% [markdown]
# ## 4. Masks, not growing shapes
#
# `jit` compiles once per shape. **The mistake:** appending rows as classes arrive, which compiles
# again in every session. The class table has all its rows from the start, and a mask says which
# are seen. The mask matters: a row of zeros would beat every negative cosine.

# %%
method, pool = Prototype(), features(trained.variables, split.pool)
start, shots, labels = method.fit(key, base), split.own_shots(), np.arange(5).repeat(5)


def loop_over_sessions(capacity):
    """Returns the last state, the number of compilations and the time that it took."""
    shapes, state, began = [], start, time.perf_counter()

    @jax.jit
    def add(state, rows, new):
        shapes.append(len(state.weights))  # Python runs this only while JAX traces.
        return method.add(state, rows, method.summarise(state, new, labels, 5))

    for session, images in enumerate(shots):
        rows = 60 + 5 * session + np.arange(5)
        state = add(table.grow(state, capacity or rows[-1] + 1), rows, pool[images.ravel()])
    return jax.block_until_ready(state), len(shapes), time.perf_counter() - began


(grown, *growing), (last, *fixed) = loop_over_sessions(None), loop_over_sessions(100)
print("growing: {} compilations, {:.2f} s".format(*growing))
print("masked:  {} compilation, {:.2f} s".format(*fixed))
chex.assert_trees_all_close(grown, last, atol=1e-5)
assert (growing[0], fixed[0]) == (8, 1)

# %% [markdown]
# ## 5. Sessions are a `scan`
#
# With fixed shapes, a session is a function `(state, shots) -> (state, accuracies)`, which is
# what `scan` folds. The whole protocol is then one function of the shots, and one more `vmap`
# repeats it on other shots.
#
# **The mistake:** overwriting one classifier's rows in place. The second draw then starts from the
# first one's end. So most code runs a single draw, and cannot tell a better method from luckier
# shots.

# %%
inputs = sessions.Features(pool, test, split.test.labels)
scanned, _ = sessions.run_sessions(method, start, inputs, shots)
chex.assert_trees_all_close(scanned, last, atol=1e-5)

draws = np.stack([split.drawn_shots(0, draw) for draw in range(30)])
run_draws = jax.jit(sessions.run_draws, static_argnums=0)
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
for each in (method, biag, Calibrated()):
    _, result = run_draws(each, each.fit(key, base), inputs, draws)
    name, ends = type(each).__name__, result.accuracy[:, -1]
    print(f"{name}: {ends.mean():.1f} ± {ends.std():.1f}% in the last session")
    left.plot(range(60, 101, 5), result.accuracy.mean(0), label=name)
    right.hist(np.asarray(result.novel[:, -1]), alpha=0.6)
left.set(xlabel="Classes seen", ylabel="Accuracy, %")
right.set(xlabel="Accuracy on new classes, %", ylabel="Draws")
left.legend()
plt.savefig(FOLDER / "sessions.png")
print(f"30 draws of 8 sessions: {seconds(lambda: run_draws(method, start, inputs, draws)):.2f} s")

# %% [markdown]
# ## 6. A checkpoint is a pytree
#
# All that training knows is in its state and the step's number, so saving is writing a tree of
# arrays. **The mistake:** saving the parameters alone. Adam's moments and its schedule start
# again, and the resumed run is a different run.

# %%
run = jax.jit(lambda state, steps: rehearsal.run(state, rehearsal.data, steps)[0])
halfway = run(rehearsal.init(), np.arange(20))
unbroken = run(halfway, np.arange(20, 40))

with tempfile.TemporaryDirectory() as folder:
    checkpoints.save(f"{folder}/20", flax.serialization.to_state_dict(halfway))
    restored = flax.serialization.from_state_dict(halfway, checkpoints.load(f"{folder}/20")[0])
partial = rehearsal.init()._replace(variables=restored.variables)

for name, state in (("whole state", restored), ("parameters alone", partial)):
    ends = run(state, np.arange(20, 40)).variables, unbroken.variables
    gap = max(jax.tree.leaves(jax.tree.map(lambda a, b: jnp.abs(a - b).max(), *ends)))
    print(f"resumed from the {name}: off by {gap:.3f}")
    assert (gap == 0) == (state is restored)

# %% [markdown]
# ## Together: TLCE's softabs memory
#
# TLCE leaves room for new classes by making the old ones orthogonal. A softmax over cosines is
# content only when other classes point the opposite way, which few can. *Softabs* is least at a
# cosine of zero. The memory is a pure function with no parameters, so `grad` reaches whatever made
# its inputs. TLCE trains the encoder that way; here a linear map stands in for it.

# %%
memory, images = SoftabsMemory(), episodes.by_class(base.features, base.labels, 60)


def loss(matrix, key):
    vectors = episodes.sample(key, images, jnp.arange(60), 6) @ matrix
    attention = memory.apply({}, vectors[:, 0], vectors[:, 1:].mean(1))
    return meta.attention_loss(attention, jnp.arange(60))


def descend(matrix, key):
    return matrix - 3 * jax.grad(loss)(matrix, key), None


before = jnp.eye(train.shape[1])
after, _ = jax.lax.scan(descend, before, jax.random.split(key, 300))

_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
left.plot(grid := np.linspace(-1, 1, 200), softabs(grid, stiffness=10))
left.set(xlabel="Cosine", ylabel="Softabs")
sizes = {}
for name, matrix in (("before", before), ("after", after)):
    vectors = jnp.tanh(prototypes @ matrix)
    cosines = np.asarray(cosine(vectors, vectors))[np.triu_indices(60, 1)]
    right.hist(cosines, bins=40, alpha=0.6, label=name)
    sizes[name] = np.abs(cosines).mean()
    print(f"mean absolute cosine between prototypes {name}: {sizes[name]:.3f}")
right.set(xlabel="Cosine between base prototypes", ylabel="Pairs")
right.legend()
plt.savefig(FOLDER / "softabs.png")
assert sizes["after"] < sizes["before"]

# %% [markdown]
# Next, `docs/architecture.md` follows an image through the code, and `docs/extending.md` adds a
# method of your own.
