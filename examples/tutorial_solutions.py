"""Solutions to the exercises in `tutorial.py`, followed by the checks that grade an answer."""

import itertools
from typing import NamedTuple

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from fscil_jax.models.memory import softabs


def momentum_step(loss, params, velocity):
    """Exercise 1. The velocity is this optimiser's state, so the step has to return it."""
    gradients = jax.grad(loss)(params)
    velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, gradients)
    params = jax.tree.map(lambda p, v: p - 0.1 * v, params, velocity)
    return params, velocity


def update_statistics(network, variables, images):
    """Exercise 2. The result is a new dictionary that shares the unchanged parameters."""
    _, changed = network.apply(variables, images, train=True, mutable="batch_stats")
    return {**variables, **changed}


def noisy_pair(key, step, image):
    """Exercise 3. `fold_in` gives the step its own key, and `split` gives each copy its own."""
    first_key, second_key = jax.random.split(jax.random.fold_in(key, step))
    first = image + jax.random.normal(first_key, image.shape)
    second = image + jax.random.normal(second_key, image.shape)
    return first, second


def episode_losses(generated, true):
    """Exercise 4. `vmap` pairs row `i` of one argument with row `i` of the other."""

    def one_class(a, b):
        return a @ b / (jnp.linalg.norm(a) * jnp.linalg.norm(b))

    def one_episode(generated, true):
        return 1 - jax.vmap(one_class)(generated, true).mean()

    return jax.vmap(one_episode)(generated, true)


def predict(scores, seen):
    """Exercise 5. Minus infinity loses to every score, whereas zero beats the negative ones."""
    return jnp.where(seen[None, :], scores, -jnp.inf).argmax(axis=-1)


def tables_after_sessions(weights, rows, prototypes):
    """Exercise 6. The new table is both the next session's state and this session's output."""

    def session(weights, inputs):
        new_rows, new_prototypes = inputs
        weights = weights.at[new_rows].set(new_prototypes)
        return weights, weights

    _, tables = jax.lax.scan(session, weights, (rows, prototypes))
    return tables


def resume(task, saved, done):
    """Exercise 7. `task.init()` supplies only the types. Every number comes from `saved`."""
    state = flax.serialization.from_state_dict(task.init(), saved)
    state, _ = task.run(state, task.data, task.inputs(np.arange(done, task.steps)))
    return state


def softabs_attention(cosines):
    """Exercise 8, which is TLCE's Equation 5. Softabs takes the place of a softmax's `exp`."""
    sharpened = softabs(cosines, stiffness=10)
    return sharpened / sharpened.sum(axis=-1, keepdims=True)


# The checks. Each calls an answer on a small example, and none relies on the solutions above.


class WrongAnswer(Exception):
    """Its message is a hint for the student."""


def check(number, answer):
    """Prints one line that says whether the function `answer` solves exercise `number`."""
    run_check = CHECKS[number]
    try:
        run_check(answer)
    except WrongAnswer as hint:
        verdict = f"wrong. {hint}"
    except Exception as error:  # A bug in one answer must not stop the rest of the tutorial.
        message = str(error).partition("\n")[0]
        if isinstance(error, NotImplementedError) and not message:  # JAX's own have a message.
            verdict = "unsolved."
        else:
            verdict = f"wrong. Running it raised {type(error).__name__}: {message}"
    else:
        verdict = "right."
    print(f"Exercise {number}: {verdict}")


def expect(condition, hint):
    if not condition:
        raise WrongAnswer(hint)


def same_shapes(a, b):
    """Returns whether two pytrees have the same structure, and arrays of the same shapes."""
    return jax.tree.map(np.shape, a) == jax.tree.map(np.shape, b)


def close(a, b):
    """Returns whether two pytrees are equal up to rounding, which is coarser on accelerators."""
    pairs = zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True)
    return same_shapes(a, b) and all(np.allclose(x, y, atol=2e-3) for x, y in pairs)


def expect_shape(result, shape):
    found = f"shape {result.shape}" if hasattr(result, "shape") else type(result).__name__
    expect(getattr(result, "shape", None) == shape, f"Return an array of {shape=}, not {found}.")


def expect_no_python_loop(answer, arguments, hint):
    """A Python loop over the first axis traces to fewer operations when that axis is shorter."""
    shorter = [argument[:2] for argument in arguments]
    try:
        counts = {len(jax.make_jaxpr(answer)(*each).eqns) for each in (arguments, shorter)}
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError):
        raise WrongAnswer("The numbers are right, but `jit` needs jax.numpy, not NumPy.") from None
    expect(len(counts) == 1, f"The numbers are right, but {hint}")


def check_momentum_step(answer):
    def tree(weight, bias):
        return {"weight": jnp.array(weight), "bias": jnp.array(bias)}

    def loss(params):  # Its gradient is 2 * weight for the weight, and 3 for the bias.
        return jnp.sum(params["weight"] ** 2) + 3 * params["bias"]

    old = tree([1.0, -2.0], 0.5), tree([1.0, 1.0], -1.0)
    arguments = jax.tree.map(jnp.copy, old)
    result = answer(loss, *arguments)
    expect(close(arguments, old), "You changed an argument in place. Build new dictionaries.")
    expect(same_shapes(result, old), "Return a pair of dictionaries: (params, velocity).")
    params, velocity = result
    _, old_velocity = old
    expect(not close(velocity, old_velocity), "You returned the old velocity, not the new one.")
    expect(
        close(velocity, tree([2.9, -3.1], 2.1)),
        "The second result must be the new velocity: decay the old one, then add the gradient.",
    )
    expect(
        close(params, tree([0.71, -1.69], 0.29)),
        "The velocity is right. Check that the parameters move against the new velocity.",
    )


class Normaliser(nn.Module):
    @nn.compact
    def __call__(self, images, train=False):
        return nn.BatchNorm(use_running_average=not train, momentum=0.5)(images)


def check_update_statistics(answer):
    old = {
        "params": {"BatchNorm_0": {"scale": jnp.array([2.0]), "bias": jnp.array([3.0])}},
        "batch_stats": {"BatchNorm_0": {"mean": jnp.array([0.0]), "var": jnp.array([1.0])}},
    }
    variables = jax.tree.map(jnp.copy, old)
    result = answer(Normaliser(), variables, jnp.array([[2.0], [6.0]]))
    expect(close(variables, old), "You changed `variables` in place. Build a new dictionary.")
    expect(same_shapes(result, old), "Return one dictionary, with `params` and `batch_stats`.")
    expect(close(result["params"], old["params"]), "The parameters must not change.")
    # Halfway from the old statistics to the batch's, whose mean and variance are both 4.
    new = {"BatchNorm_0": {"mean": jnp.array([2.0]), "var": jnp.array([2.5])}}
    expect(
        close(result["batch_stats"], new),
        "Return the statistics that one call with `train=True` gives back.",
    )


def check_noisy_pair(answer):
    image = jnp.full((32, 32), 5.0)

    def copies(seed, step):
        pair = answer(jax.random.key(seed), step, image)
        expect(pair is not None and np.shape(pair) == (2, 32, 32), "Return a pair of images.")
        return list(pair)

    first, second = copies(0, 0)
    expect(
        close(copies(0, 0), [first, second]),
        "The same key and step gave different noise. Take all randomness from `key`.",
    )
    for noise in (first - image, second - image):
        is_standard = abs(noise.mean()) < 0.2 and abs(noise.std() - 1) < 0.2
        expect(is_standard, "Add separate standard normal noise to each pixel of the image.")
    expect(not close(first, second), "Both copies have the same noise: you used one key twice.")
    all_copies = [copy for step in range(4) for copy in copies(0, step)]
    expect(
        not any(close(a, b) for a, b in itertools.combinations(all_copies, 2)),
        "Two steps share some noise. Each step needs keys that no other step uses.",
    )
    expect(
        not any(map(close, copies(1, 0), [first, second])),
        "A different `key` gave the same noise. Derive your keys from the one you are given.",
    )


def check_episode_losses(answer):
    generated, true = np.random.default_rng(0).normal(1, 1, size=(2, 3, 4, 5))
    lengths = np.linalg.norm(generated, axis=-1) * np.linalg.norm(true, axis=-1)
    expected = 1 - np.mean(np.sum(generated * true, axis=-1) / lengths, axis=-1)
    generated, true = jnp.asarray(generated), jnp.asarray(true)
    losses = answer(generated, true)
    expect_shape(losses, (3,))
    expect(close(answer(2 * generated, 3 * true), losses), "A cosine must ignore both lengths.")
    expect(
        close(answer(true, true), np.zeros(3)),
        "A perfect answer must have a loss of 0. Compare each class only with itself, then "
        "subtract the mean cosine from 1.",
    )
    expect(close(losses, expected), "Take cosines along the features, and the mean over classes.")
    expect_no_python_loop(answer, (generated, true), "use `vmap` instead of a Python loop.")


def check_predict(answer):
    # A seen class wins the first row outright. The other two rows test the mask.
    scores = jnp.array([[0.1, 0.0, 0.8, 0.0], [0.2, 0.9, 0.1, 0.0], [-7.0, 0.0, -3.0, 0.0]])
    seen = jnp.array([True, False, True, False])
    try:
        classes = jax.jit(answer)(scores, seen)
    except (IndexError, jax.errors.JAXTypeError):
        raise WrongAnswer(
            "Under `jit`, use jax.numpy, and let no shape or `if` depend on the values in `seen`."
        ) from None
    expect_shape(classes, (3,))
    expect(classes[1] != 1, "An unseen class won because it had the highest score. Use `seen`.")
    expect(classes[2] not in (1, 3), "An unseen class won when all seen scores were negative.")
    expect(classes.tolist() == [2, 0, 2], "Return the column of each row's highest seen score.")


def check_tables_after_sessions(answer):
    weights = jnp.arange(16.0).reshape(8, 2)
    rows = jnp.array([[4, 5], [2, 3], [7, 6]])
    prototypes = -1 - jnp.arange(12.0).reshape(3, 2, 2)
    expected = np.stack([weights] * 3)
    for session in range(3):
        expected[session:, rows[session]] = prototypes[session]
    tables = answer(weights, rows, prototypes)
    expect_shape(tables, (3, 8, 2))
    expect(
        not close(tables[0], expected[-1]),
        "The first table already has the later sessions' rows. Do not overwrite one shared table.",
    )
    expect(close(tables[0], expected[0]), "Output the table after the session has set its rows.")
    expect(close(tables, expected), "Each session must start from the previous session's table.")
    expect_no_python_loop(
        lambda rows, prototypes: answer(weights, rows, prototypes),
        (rows, prototypes),
        "use `scan` instead of a Python loop.",
    )


class ToyState(NamedTuple):
    variables: dict
    optimiser: optax.OptState


class ToyTask:
    """A task small enough to check quickly: Adam moves one number toward a new target each step."""

    steps = 6
    data = np.array([3.0, -2.0, 5.0, -4.0, 1.0, -6.0], np.float32)
    optimiser = optax.adam(0.5)

    def init(self):
        variables = {"params": jnp.zeros(())}
        return ToyState(variables, self.optimiser.init(variables))

    def inputs(self, step_numbers):
        return np.array([4, 2, 0, 5, 3, 1])[step_numbers]  # The row of `data` for each step.

    def run(self, state, data, inputs):
        def step(state, target):
            error = state.variables["params"] - target
            updates, optimiser_state = self.optimiser.update({"params": error}, state.optimiser)
            variables = optax.apply_updates(state.variables, updates)
            return ToyState(variables, optimiser_state), {"loss": error**2 / 2}

        return jax.lax.scan(step, state, data[np.asarray(inputs)])


def check_resume(answer):
    task = ToyTask()
    interrupted, _ = task.run(task.init(), task.data, task.inputs(np.arange(2)))
    saved = flax.serialization.to_state_dict(interrupted)
    result = answer(task, saved, 2)
    expect(isinstance(result, ToyState), "Return the final state alone, without the losses.")

    def finish(state):
        state, _ = task.run(state, task.data, task.inputs(np.arange(2, task.steps)))
        return state

    params_only = task.init()._replace(variables=interrupted.variables)
    expect(not close(result, finish(params_only)), "Restore the optimiser's state as well.")
    expect(
        close(result, finish(interrupted)),
        "Start from `saved`, and run on `task.inputs` of the steps from `done` to the end.",
    )
    # Training again from step 0 gives the same result, unless the checkpoint is from another run.
    other = interrupted._replace(variables={"params": jnp.array(9.0)})
    result = answer(task, flax.serialization.to_state_dict(other), 2)
    expect(close(result, finish(other)), "Start from `saved` instead of training from scratch.")


def check_softabs_attention(answer):
    weights = answer(jnp.array([[1.0, 0.0, -1.0], [0.5, 0.0, 0.0]]))
    expect_shape(weights, (2, 3))
    expect(close(weights.sum(axis=-1), np.ones(2)), "Each image's row must sum to one.")
    expect(
        close(weights[0, 0], weights[0, 2]),
        "Cosines of 1 and -1 must get the same weight. A softmax of the cosines does not do that.",
    )
    # With a stiffness of 10, softabs is 0.9933 at 1 and -1, 0.5000 at 0.5, and 0.0134 at 0.
    expected = np.array([[0.4967, 0.0067, 0.4967], [0.9492, 0.0254, 0.0254]])
    expect(close(weights, expected), "Keep the weights proportional to softabs at stiffness 10.")


CHECKS = {
    1: check_momentum_step,
    2: check_update_statistics,
    3: check_noisy_pair,
    4: check_episode_losses,
    5: check_predict,
    6: check_tables_after_sessions,
    7: check_resume,
    8: check_softabs_attention,
}
