"""The tutorial, and the checks of its exercises."""

import ast
import inspect
import os
import pathlib
import re
import runpy
import subprocess
import sys

import flax
import jax
import jax.numpy as jnp
import jupytext
import numpy as np
import pytest

from fscil_jax.algebra import cosine, unit
from fscil_jax.models.memory import softabs

EXAMPLES = pathlib.Path(__file__).parent.parent / "examples"
TUTORIAL = (EXAMPLES / "tutorial.py").read_text()
SOLUTIONS = runpy.run_path(str(EXAMPLES / "tutorial_solutions.py"))
EXERCISES = {int(n): name for n, name in re.findall(r"^check\((\d+), (\w+)\)", TUTORIAL, re.M)}


@pytest.mark.long
def test_the_tutorial_runs_as_a_notebooks_cells(tmp_path):
    cells = jupytext.read(EXAMPLES / "tutorial.py").cells
    assert {cell.cell_type for cell in cells} == {"markdown", "code"}
    code = [cell.source for cell in cells if cell.cell_type == "code"]
    output = subprocess.check_output(
        [sys.executable, "-c", "\n".join(code)],
        cwd=tmp_path,
        env={**os.environ, "MPLBACKEND": "agg"},
        text=True,
    )
    assert len(list(tmp_path.glob("runs/tutorial/*.png"))) == 3
    verdicts = [line for line in output.splitlines() if line.startswith("Exercise")]
    assert verdicts == [f"Exercise {number}: unsolved." for number in range(1, 9)]


def test_every_part_ends_with_an_exercise_whose_stub_matches_its_solution():
    parts = re.split(r"^# ## .*", TUTORIAL, flags=re.M)[1:]
    assert list(EXERCISES) == list(range(1, len(parts) + 1)) == list(WRONG)
    for (number, name), part in zip(EXERCISES.items(), parts, strict=True):
        stub, call = ast.parse(part).body[-2:]
        assert ast.unparse(call) == f"check({number}, {name})"
        arguments = [argument.arg for argument in stub.args.args]
        assert arguments == list(inspect.signature(SOLUTIONS[name]).parameters)


@pytest.fixture
def verdict(capsys):
    def checked(number, answer):
        with jax.numpy_rank_promotion("allow"):  # As it is for a student.
            SOLUTIONS["check"](number, answer)
        (line,) = capsys.readouterr().out.splitlines()
        return line.removeprefix(f"Exercise {number}: ")

    return checked


@pytest.mark.parametrize("number", EXERCISES)
def test_each_solution_is_right(verdict, number):
    assert verdict(number, SOLUTIONS[EXERCISES[number]]) == "right."


@pytest.mark.parametrize("number", EXERCISES)
def test_an_answer_without_a_return_is_told_what_to_return(verdict, number):
    assert verdict(number, lambda *arguments: None).startswith("wrong. Return ")


def momentum(decay=0.9, rate=0.1, returns_old_velocity=False, in_place=False):
    def answer(loss, params, velocity):
        gradients = jax.grad(loss)(params)
        new = {name: decay * velocity[name] + gradients[name] for name in params}
        params = params if in_place else dict(params)
        for name in params:
            params[name] -= rate * new[name]
        return params, velocity if returns_old_velocity else new

    return answer


def statistics(combine, train=True):
    def answer(network, variables, images):
        _, changed = network.apply(variables, images, train=train, mutable="batch_stats")
        return combine(variables, changed)

    return answer


def noise(keys):
    return lambda key, step, image: [
        image + jax.random.normal(each, image.shape) for each in keys(key, step)
    ]


def own_cosines(generated, true):
    return jnp.sum(unit(generated) * unit(true), axis=-1)


def scan(state_and_output):
    def session(old, inputs):
        rows, prototypes = inputs
        return state_and_output(old, old.at[rows].set(prototypes))

    return lambda weights, *inputs: jax.lax.scan(session, weights, inputs)[1]


def loop(copy, write):
    def answer(weights, rows, prototypes):
        weights, tables = copy(weights), []
        for new_rows, new_prototypes in zip(rows, prototypes, strict=True):
            weights = write(weights, new_rows, new_prototypes)
            tables.append(weights)
        return jnp.stack(tables)

    return answer


def overwrite(weights, rows, prototypes):
    weights[rows] = prototypes
    return weights


def resumed(start, steps=np.arange):
    def answer(task, saved, done):
        state = start(task.init(), flax.serialization.from_state_dict(task.init(), saved))
        return task.run(state, task.data, task.inputs(steps(done, task.steps)))[0]

    return answer


def normalised(weights, axis=-1):
    return weights / weights.sum(axis, keepdims=True)


# Plausible wrong answers, each with words from the hint that it should get. An exercise's first
# one makes the mistake that its part of the tutorial warns of.
WRONG = {
    1: [
        (momentum(returns_old_velocity=True), "old velocity"),
        (momentum(decay=0), "decay"),
        (momentum(rate=-0.1), "move against"),
        (momentum(in_place=True), "in place"),
    ],
    2: [
        (statistics(lambda old, new: old.update(new) or old), "in place"),
        (statistics(lambda old, new: new), "with `params`"),
        (statistics(lambda old, new: {**new, **old}), "gives back"),
        (statistics(lambda old, new: {**old, **new}, train=False), "train=True"),
    ],
    3: [
        (noise(lambda key, step: [jax.random.fold_in(key, step)] * 2), "one key twice"),
        (noise(lambda key, step: jax.random.split(key)), "Two steps"),
        (noise(lambda key, step: [jax.random.fold_in(key, step + i) for i in (0, 1)]), "Two steps"),
        (noise(lambda key, step: jax.random.split(jax.random.key(step))), "different `key`"),
        (lambda key, step, image: image + np.random.default_rng().normal(size=(2, 32, 32)), "same"),
        (lambda key, step, image: jax.random.normal(key, (2, *image.shape)), "of the image"),
    ],
    4: [
        (jax.vmap(lambda a, b: 1 - cosine(a, b).mean()), "only with itself"),
        (lambda a, b: 1 - own_cosines(a, b).mean(), "shape=(3,)"),
        (lambda a, b: 1 - (a * b).sum(-1).mean(-1), "lengths"),
        (jax.vmap(lambda a, b: 1 - own_cosines(a.T, b.T).mean()), "along the features"),
        (lambda a, b: 1 - jnp.stack(list(map(own_cosines, a, b))).mean(-1), "Python loop"),
    ],
    5: [
        (lambda scores, seen: scores[:, seen].argmax(-1), "no shape"),
        (lambda scores, seen: scores[:, : seen.sum()].argmax(-1), "no shape"),
        (lambda scores, seen: scores.argmax(-1), "Use `seen`"),
        (lambda scores, seen: (scores * seen).argmax(-1), "negative"),
        (lambda scores, seen: jnp.where(seen, scores, -jnp.inf).max(-1), "column"),
    ],
    6: [
        (loop(np.array, overwrite), "overwrite"),
        (loop(jnp.array, overwrite), "immutable"),
        (loop(jnp.array, lambda weights, rows, new: weights.at[rows].set(new)), "Python loop"),
        (scan(lambda old, new: (old, new)), "previous session"),
        (scan(lambda old, new: (new, old)), "after the session"),
    ],
    7: [
        (resumed(lambda fresh, saved: fresh._replace(variables=saved.variables)), "optimiser"),
        (resumed(lambda fresh, saved: saved, lambda done, end: np.arange(end - done)), "`done`"),
        (resumed(lambda fresh, saved: fresh, lambda done, end: np.arange(end)), "scratch"),
        (resumed(lambda fresh, saved: fresh), "`saved`"),
    ],
    8: [
        (lambda cosines: jax.nn.softmax(10 * cosines), "softmax"),
        (lambda cosines: jnp.sum(cosines, out=cosines), "raised NotImplementedError"),
        (lambda cosines: jax.nn.softmax(softabs(cosines, 10)), "proportional"),
        (lambda cosines: normalised(jnp.abs(cosines)), "proportional"),
        (lambda cosines: normalised(softabs(cosines, 10), axis=0), "sum to one"),
    ],
}


@pytest.mark.parametrize(
    ("number", "answer", "hint"), [(number, *case) for number in WRONG for case in WRONG[number]]
)
def test_a_wrong_answer_gets_the_hint_for_its_mistake(verdict, number, answer, hint):
    line = verdict(number, answer)
    assert line.startswith("wrong. ")
    assert hint in line
