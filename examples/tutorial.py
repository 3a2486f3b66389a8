# %% [markdown]
# # Functional machine learning, by way of few-shot learning
#
# We train an image encoder on 60 *base classes* of glyphs (letters, digits and signs). Then we add
# 40 new classes, five per *session*, from only five images each. Those images are the *shots*.
# Each part shows one pattern that fscil-jax is built from, and the mistake that it prevents.
#
# Each part ends with an exercise. Replace `raise NotImplementedError` with your code, and `check`
# prints whether it is right. The solutions are in `examples/tutorial_solutions.py`.
#
# `python examples/tutorial.py` runs everything, downloads nothing and saves its plots in
# `runs/tutorial`. For the exercises a notebook is quicker, because you can rerun a single cell:
# `pip install jupytext`, then `jupytext --to notebook examples/tutorial.py`.

# %%
import pathlib
import sys
import tempfile
from typing import NamedTuple

import chex
import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import fscil_jax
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

# A notebook may lie anywhere, so say where the clone's examples are.
sys.path.append(str(pathlib.Path(fscil_jax.__file__).parent.parent / "examples"))
from tutorial_solutions import check

FOLDER = pathlib.Path("runs/tutorial")
FOLDER.mkdir(parents=True, exist_ok=True)

data = glyphs.load(FOLDER)
split = protocol.split(data, protocol.DataSettings(name="glyphs"))
base_images = data.images[split.base.rows]  # The base classes' training images.
pool_images = data.images[split.pool.rows]  # The new classes' images, from which shots are taken.
test_images = data.images[split.test.rows]  # Test images of all 100 classes.
is_base = split.test.labels < 60

plt.figure(figsize=(10, 1.2))
plt.imshow(np.hstack(test_images[::200]))
plt.axis("off")
plt.savefig(FOLDER / "glyphs.png")

# %% [markdown]
# ## 1. A training step is a pure function
#
# A *pure* function's result depends only on its arguments, and it changes nothing else. So a Flax
# model stores no parameters: `init` returns them, and `apply` takes them as an argument. That makes
# the loss a function of the parameters, which JAX can differentiate.
#
# An Optax optimiser stores nothing either. Adam's running averages of the gradient and its square
# (its *moments*) are a value that we keep beside the parameters. Together they are the training
# *state*. A step takes a state and returns the next one, and `jit` compiles the step.

# %%
model = nn.Sequential([nn.Dense(256), nn.relu, nn.Dense(60)])
optimiser = optax.adam(learning_rate=2e-3)


def pixels(images):
    """Returns each image as one row of grey values, with mean 0 and variance 1."""
    grey = images.mean(axis=-1).reshape(len(images), -1)
    return jax.nn.standardize(grey, axis=-1)


def loss_function(params, inputs, labels):
    logits = model.apply({"params": params}, inputs)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


class State(NamedTuple):
    params: dict
    optimiser_state: optax.OptState


@jax.jit
def train_step(state, dataset, rows):
    """Returns the next state, and the loss on the batch of images that `rows` selects."""
    inputs, labels = dataset
    loss, gradients = jax.value_and_grad(loss_function)(state.params, inputs[rows], labels[rows])
    updates, optimiser_state = optimiser.update(gradients, state.optimiser_state)
    params = optax.apply_updates(state.params, updates)
    return State(params, optimiser_state), loss


# %%
dataset = (pixels(base_images), jnp.asarray(split.base.labels))
batches = np.random.default_rng(0).integers(len(base_images), size=(500, 128))  # [steps, images]
params = model.init(jax.random.key(0), pixels(base_images[:1]))["params"]
first_state = State(params, optimiser.init(params))

state, losses = first_state, []
for rows in batches:
    state, loss = train_step(state, dataset, rows)
    losses.append(loss)

logits = model.apply({"params": state.params}, pixels(test_images[is_base]))
accuracy = np.mean(logits.argmax(axis=-1) == split.test.labels[is_base])
print(f"dense model: loss {losses[0]:.2f} -> {losses[-1]:.2f}, test accuracy {accuracy:.1%}")
assert accuracy > 0.5  # Guessing gets one in 60.

# %% [markdown]
# **The mistake:** returning the new parameters with the old optimiser state. Nothing crashes, but
# Adam then treats every step as its first.
#
# **Exercise 1.** Write one step of SGD with momentum, without Optax. The new velocity is 0.9 times
# the old one, plus the gradient of `loss(params)`. Then subtract 0.1 times the new velocity from
# the parameters. Both are dictionaries of arrays: `jax.tree.map(f, a, b)` calls `f` on each pair.


# %%
def momentum_step(loss, params, velocity):
    """Returns the new parameters and the new velocity."""
    raise NotImplementedError


check(1, momentum_step)

# %% [markdown]
# ## 2. A `Task` is that step, packaged
#
# `jax.lax.scan` is a compiled `for` loop. It passes the state from each step to the next, and
# stacks the steps' other outputs. fscil-jax bundles a step, its data and that loop as a `Task`.
# `supervised_task` builds one for a convolutional encoder. Its step is the same as ours (loss,
# gradients, Optax update), except that it can also augment the images.
#
# | In part 1 | In a `Task` |
# |---|---|
# | `first_state` | `task.init()` |
# | `dataset` | `task.data` |
# | `batches` | `task.inputs(step_numbers)` |
# | The loop over `train_step` | `task.run(state, data, inputs)`, which is a `scan` of the step |
# | `state.params` | `state.variables`: the parameters and the batch normalisation statistics |

# %%
# Part 1's first ten steps as a scan. Training left `first_state` unchanged, so the losses match.
_, again = jax.lax.scan(lambda s, rows: train_step(s, dataset, rows), first_state, batches[:10])
np.testing.assert_allclose(again, losses[:10], rtol=1e-3)

encoder = Encoder(EncoderSettings("tiny", head="cosine"), data.preprocessing, classes=60)
recipe = Recipe(epochs=8, batch_size=64, schedule="one_cycle", flip=False, cutmix=0.0)
# On a CPU, ordinary convolutions have very slow gradients inside `scan`. `machine` picks a fast
# way to compute them, and `machine.jit` is `jax.jit` with the compiler options for it.
machine = hardware.detect()
fast_encoder = encoder.clone(arithmetic=machine.arithmetic)
task = supervised_task(fast_encoder, recipe, 0, base_images, split.base.labels)  # 0 is the seed.

untrained = task.init()
trained, log = machine.jit(task.run)(untrained, task.data, task.inputs(np.arange(task.steps)))
trained = jax.device_get(trained)
print(f"encoder: loss {log['loss'][0]:.2f} -> {log['loss'][-1]:.2f}")

# %% [markdown]
# The encoder turns an image into a vector of *features*. The mean of a class's features is its
# *prototype*. To classify an image, we pick the prototype with the highest cosine similarity.
#
# **The mistake:** embedding new images with the network still in training mode. A model that holds
# its own state then silently updates its batch statistics, and the old prototypes no longer match
# its features. Flax refuses to do that unless you ask.

# %%
for name, state in (("untrained", untrained), ("trained", trained)):
    embed = embedding.embedder(Frozen(encoder, state.variables), machine)
    base_features = embed(base_images)["last"]  # The output of the encoder's last layer.
    test_features = embed(test_images)["last"]
    prototypes = table.prototypes(table.summarise(base_features, split.base.labels, 60))
    is_correct = cosine(test_features, prototypes).argmax(axis=-1) == split.test.labels
    print(f"{name} encoder: {is_correct[is_base].mean():.1%} on the base classes")
# The later parts use the results of the last pass, which are the trained encoder's.

try:
    encoder.apply(trained.variables, pool_images[:32], train=True)
except flax.errors.ModifyScopeVariableError:
    print("refused: this call would change the batch statistics")
else:
    raise AssertionError("Flax should have refused")

# %% [markdown]
# **Exercise 2.** Update the statistics on purpose. If you also pass `mutable="batch_stats"`, the
# call above returns a pair: its output, and `{"batch_stats": ...}` with the new statistics.


# %%
def update_statistics(network, variables, images):
    """Returns all the variables, with new batch statistics. `variables` must stay as it was."""
    raise NotImplementedError


check(2, update_statistics)

# %% [markdown]
# ## 3. Randomness comes from explicit keys
#
# In JAX, a random choice is a pure function of a *key*. Our example is BiAG, a method that learns
# to generate the classifier weights of new classes. It practises on *episodes*: in each one, five
# random base classes pretend to be new.
#
# **The mistake:** using one key twice, which repeats the "random" choice. `fold_in` derives a
# fresh key from a key and a number, such as the step's. A global random generator would restart
# with the process, but these keys give a resumed run the same episodes as an uninterrupted one.

# %%
key = jax.random.key(0)
for step in range(3):
    repeated, _ = episodes.pseudo_split(key, 60, 5)  # Picks 5 of the 60 classes.
    fresh, _ = episodes.pseudo_split(jax.random.fold_in(key, step), 60, 5)
    print(f"step {step}: {repeated} from the same key, {fresh} from the step's own key")

# %% [markdown]
# **Exercise 3.** Make two noisy copies of an image with `jax.random.normal`. Every copy at every
# step needs its own noise. `jax.random.split` turns one key into several.


# %%
def noisy_pair(key, step, image):
    """Returns two copies of `image`, each with standard normal noise added."""
    raise NotImplementedError


check(3, noisy_pair)

# %% [markdown]
# ## 4. Write one episode, then `vmap`
#
# `BiAG.episode_loss` handles a single episode. `vmap` turns it into a function of a whole batch of
# episodes. Work that does not depend on the episode's key is then done only once for the batch.
#
# **The mistake:** batching by hand, and pairing up the wrong rows. BiAG's loss (its Equation 4) is
# one minus the mean cosine between each generated weight and the true weight of the *same* class.
# A mean over all pairs of classes also runs without error, but it punishes a perfect answer.

# %%
base = Base(jnp.asarray(base_features), split.base.labels, classes=60, ways=5, shots=5)
biag = BiAG()
biag_task = biag.task(key, base)
biag_params = biag_task.init().variables["params"]


@jax.jit
def one_episode(episode_key):
    # All episodes share `key`, which picks the images to classify.
    return biag.episode_loss(base.ways, base.shots, biag_params, biag_task.data, key, episode_key)


keys = jax.random.split(key, 64)
all_at_once = jax.jit(jax.vmap(one_episode))(keys)
one_by_one = [one_episode(episode_key) for episode_key in keys]
np.testing.assert_allclose(all_at_once, one_by_one, rtol=1e-3)

perfect = base.means()[:5]
print(f"loss of a perfect answer, same class: {episodes.analogical_loss(perfect, perfect):.2f}")
print(f"loss of a perfect answer, all pairs:  {1 - cosine(perfect, perfect).mean():.2f}")

# %% [markdown]
# **Exercise 4.** Compute that loss yourself. Start with the cosine of two vectors, then use `vmap`
# once for the classes and once for the episodes.


# %%
def episode_losses(generated, true):
    """Returns one loss per episode. Both arguments have shape [episodes, classes, features]."""
    raise NotImplementedError


check(4, episode_losses)

# %% [markdown]
# ## 5. Use masks, not growing shapes
#
# The classifier is a table with one row of weights per class. **The mistake:** appending rows as
# classes arrive. `jit` compiles once for each shape, so every session compiles again. Instead, we
# allocate all 100 rows at the start, and a boolean *mask* says which classes have been seen.

# %%
method = Prototype()
base_state = method.fit(key, base)
pool_features = embed(pool_images)["last"]
shots = split.own_shots()  # Positions in the pool: [8 sessions, 5 classes, 5 shots].
shot_labels = np.arange(5).repeat(5)


def loop_over_sessions(preallocate):
    """Returns the state after the last session, and the number of compilations."""
    compilations = []

    @jax.jit
    def add_classes(state, rows, features):
        compilations.append(state.weights.shape)  # This line runs only when JAX compiles.
        return method.add(state, rows, method.summarise(state, features, shot_labels, 5))

    state = base_state
    for session, positions in enumerate(shots):
        rows = 60 + 5 * session + np.arange(5)
        state = table.grow(state, 100 if preallocate else rows[-1] + 1)  # Pads with zeros.
        state = add_classes(state, rows, pool_features[positions.ravel()])
    return state, len(compilations)


grown_state, grown_count = loop_over_sessions(preallocate=False)
masked_state, masked_count = loop_over_sessions(preallocate=True)
print(f"compilations: {grown_count} with a growing table, {masked_count} with a mask")
chex.assert_trees_all_close(grown_state, masked_state, atol=1e-5)
assert (grown_count, masked_count) == (8, 1)

# %% [markdown]
# **Exercise 5.** Classify with a mask. `scores` has shape [images, classes], and `seen` has one
# boolean per class. An unseen class must never win, and your function must work under `jit`.


# %%
def predict(scores, seen):
    """Returns, for each image, the seen class with the highest score."""
    raise NotImplementedError


check(5, predict)

# %% [markdown]
# ## 6. Sessions are a `scan`
#
# With fixed shapes, a session has the same form as a training step: it takes a state and some
# shots, and returns the next state and its accuracies. So `run_sessions` is a `scan`. `run_draws`
# adds a `vmap`, which repeats all the sessions for several random choices (*draws*) of the shots.
#
# **The mistake:** overwriting the classifier's rows in place. The second draw would then start
# where the first one ended. And a single draw cannot tell a better method from luckier shots.

# %%
features = sessions.Features(pool_features, test_features, split.test.labels)
scanned_state, _ = sessions.run_sessions(method, base_state, features, shots)
chex.assert_trees_all_close(scanned_state, masked_state, atol=1e-5)

draws = np.stack([split.drawn_shots(0, draw) for draw in range(30)])
run_draws = jax.jit(sessions.run_draws, static_argnums=0)  # Compiled once for each method.
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
for candidate in (method, biag, Calibrated()):  # Calibrated corrects prototypes without training.
    name = type(candidate).__name__
    _, result = run_draws(candidate, candidate.fit(key, base), features, draws)
    final = result.accuracy[:, -1]  # Each draw's accuracy after the last session.
    print(f"{name}: {final.mean():.1f} ± {final.std():.1f}% after the last session")
    left.plot(range(60, 101, 5), result.accuracy.mean(axis=0), label=name)
    right.hist(np.asarray(result.novel[:, -1]), alpha=0.6)
left.set(xlabel="Classes seen", ylabel="Accuracy, %")
right.set(xlabel="Accuracy on new classes, %", ylabel="Draws")
left.legend()
plt.savefig(FOLDER / "sessions.png")

# %% [markdown]
# **Exercise 6.** Write a `scan` over sessions. Session `s` puts `prototypes[s]` into the rows
# `rows[s]` of the table `weights`. `scan` can loop over a tuple of arrays together, and
# `x.at[i].set(y)` returns a changed copy of `x`.


# %%
def tables_after_sessions(weights, rows, prototypes):
    """Returns the table after each session, with shape [sessions, classes, features]."""
    raise NotImplementedError


check(6, tables_after_sessions)

# %% [markdown]
# ## 7. A checkpoint is a pytree
#
# A *pytree* is any nest of dictionaries and tuples of arrays, such as our training state. The state
# and the step number are all that training needs to continue, so a checkpoint just stores them.
#
# **The mistake:** saving only the parameters. Adam's moments and the learning rate schedule then
# start again, and the resumed run drifts away from the uninterrupted one.


# %%
@jax.jit
def train_biag(state, step_numbers):
    return biag_task.run(state, biag_task.data, step_numbers)


halfway, _ = train_biag(biag_task.init(), np.arange(20))
uninterrupted, _ = train_biag(halfway, np.arange(20, 40))

with tempfile.TemporaryDirectory() as folder:
    checkpoints.save(f"{folder}/20", flax.serialization.to_state_dict(halfway))
    saved, _ = checkpoints.load(f"{folder}/20")
# `saved` is plain dictionaries. Any state of the same task shows Flax what types to rebuild.
restored = flax.serialization.from_state_dict(halfway, saved)
params_only = biag_task.init()._replace(variables=restored.variables)

gaps = {}
for name, state in (("whole state", restored), ("parameters only", params_only)):
    resumed, _ = train_biag(state, np.arange(20, 40))
    differences = jax.tree.map(jnp.subtract, resumed.variables, uninterrupted.variables)
    gaps[name] = max(np.abs(leaf).max() for leaf in jax.tree.leaves(differences))
    print(f"resumed from the {name}: parameters differ by up to {gaps[name]:.3f}")
assert gaps["whole state"] == 0 < gaps["parameters only"]

# %% [markdown]
# **Exercise 7.** Finish an interrupted task in a new process, where `halfway` no longer exists.
# `saved` is the checkpoint's dictionaries, as above, written after `done` of the `task.steps`
# steps. The table in part 2 lists what a task offers.


# %%
def resume(task, saved, done):
    """Returns the state that an uninterrupted run would have ended with."""
    raise NotImplementedError


check(7, resume)

# %% [markdown]
# ## 8. Putting it together: TLCE's softabs memory
#
# TLCE is a method that leaves room for new classes by making the base prototypes orthogonal. Its
# *memory* computes the cosines between an image and the prototypes, and turns them into *attention*
# weights that sum to one. Training moves the attention to the image's own class.
#
# **The mistake:** computing that attention with a softmax. It rewards a cosine of -1 with every
# other class, but 60 classes cannot all point in opposite directions. *Softabs*, a smooth absolute
# value, is smallest at a cosine of 0, so it rewards orthogonal classes.
#
# The memory is a pure function, so gradients flow through it to whatever made its inputs. TLCE
# trains the whole encoder that way. To be quick, we train one matrix on top of the features.

# %%
memory, classes = SoftabsMemory(), jnp.arange(60)
features_by_class = episodes.by_class(base.features, base.labels, 60)


def memory_loss(matrix, key):
    vectors = episodes.sample(key, features_by_class, classes, 6) @ matrix  # 6 images per class.
    queries = vectors[:, 0]  # The first image of each class is the one to classify.
    prototypes = vectors[:, 1:].mean(axis=1)  # The other five make the class's prototype.
    attention = memory.apply({}, queries, prototypes)  # The memory has no parameters.
    return meta.attention_loss(attention, classes)


def sgd_step(matrix, key):
    loss, gradient = jax.value_and_grad(memory_loss)(matrix, key)
    return matrix - 3.0 * gradient, loss


identity = jnp.eye(base_features.shape[1])
learned, _ = jax.lax.scan(sgd_step, identity, jax.random.split(key, 300))

_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
grid = np.linspace(-1, 1, 200)
left.plot(grid, softabs(grid, stiffness=10))
left.set(xlabel="Cosine", ylabel="Softabs")
mean_cosine = {}
for name, matrix in (("before", identity), ("after", learned)):
    vectors = jnp.tanh(prototypes @ matrix)  # The memory also applies tanh before the cosine.
    cosines = np.asarray(cosine(vectors, vectors))[np.triu_indices(60, 1)]  # Each pair once.
    right.hist(cosines, bins=40, alpha=0.6, label=name)
    mean_cosine[name] = np.abs(cosines).mean()
    print(f"mean absolute cosine between prototypes {name} training: {mean_cosine[name]:.3f}")
right.set(xlabel="Cosine between base prototypes", ylabel="Pairs")
right.legend()
plt.savefig(FOLDER / "softabs.png")
assert mean_cosine["after"] < mean_cosine["before"]

# %% [markdown]
# **Exercise 8.** Write the memory's attention. Each image's weights must sum to one, and be
# proportional to `softabs` of its cosines, with a stiffness of 10.


# %%
def softabs_attention(cosines):
    """Returns the attention weights. They and `cosines` have shape [images, classes]."""
    raise NotImplementedError


check(8, softabs_attention)

# %% [markdown]
# Next, `docs/architecture.md` follows an image through the code, and `docs/extending.md` shows how
# to add a method of your own.
