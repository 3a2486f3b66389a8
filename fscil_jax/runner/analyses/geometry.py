"""Where prototypes and weights lie in feature space."""

import jax
import jax.numpy as jnp
import numpy as np

from fscil_jax.algebra import cosine, unit
from fscil_jax.errors import require
from fscil_jax.hardware import exact_products
from fscil_jax.methods import table
from fscil_jax.methods.method import Method
from fscil_jax.models.memory import activated
from fscil_jax.runner import stages
from fscil_jax.runner.analyses.study import Study
from fscil_jax.tables import Table
from fscil_jax.training.meta import MetaRecipe


def orthogonality(study: Study) -> list[Table]:
    """Returns the cosines between base prototypes (TLCE's Equation 4) after each training stage."""
    run, split, rows = study.run, study.run.data.split, []
    stages_of = {name: settings.stages for name, settings in run.experiment.networks.items()}
    names = [
        name
        for name, its_stages in stages_of.items()
        if any(isinstance(run.experiment.recipe(stage), MetaRecipe) for stage in its_stages)
    ]
    require(names, "this analysis needs a run with a meta-trained encoder")
    for name in names:
        encoder = study.initial_encoder(name)
        for stage in stages_of[name]:
            encoder = stages.train_stage(run, name, stage, encoder)
            views = stages.embed(run, name, encoder, ("base",))["base"]
            view = min(views, key=lambda view: not view.startswith("last"))
            totals = table.summarise(
                views[view], jnp.asarray(split.base.labels), split.base_classes
            )
            prototypes = np.asarray(activated(table.prototypes(totals)))
            sizes = np.abs(prototypes @ prototypes.T)[np.triu_indices(len(prototypes), 1)]
            rows.append([name, stage, float(sizes.mean()), float(sizes.max())])
    header = ["Encoder", "After", "Mean absolute cosine", "Largest"]
    return [Table("Base prototypes; 0 is orthogonal", header, rows, decimals=3)]


def neighbours(study: Study) -> list[Table]:
    """Returns the three base classes whose weights are nearest each new one (BiAG's Figure 6)."""
    (name, method), split = study.main, study.run.data.split
    weights, base = study.last_state(name, method).weights, split.base_classes
    rows = []
    with exact_products():
        nearness = np.asarray(cosine(weights[base:], weights[:base]))
    for new, cosines in enumerate(nearness, start=base):
        for rank, old in enumerate(np.argsort(-cosines)[:3], start=1):
            rows.append([split.names[new], rank, split.names[old], float(cosines[old])])
    header = ["New class", "Rank", "Base class", "Cosine"]
    return [Table(f"The nearest base classes under {name}", header, rows)]


def tsne(study: Study) -> list[Table]:
    """Draws test images of five base and five new classes, with their weights (BiAG's Figure 5)."""
    from sklearn import manifold  # Both are slow to import.

    from fscil_jax.report import plots

    (name, method), split = study.main, study.run.data.split
    state, base = study.last_state(name, method), split.base_classes
    require(
        type(method).score is Method.score,
        f"this analysis draws queries and weights, but {name} scores in a way of its own",
    )
    old, new = np.arange(base)[:5], np.arange(base, len(split.names))[:5]
    shown = np.concatenate([old, new])
    chosen = [np.flatnonzero(split.test.labels == label)[:100] for label in shown]
    labels = np.arange(len(shown)).repeat([len(rows) for rows in chosen])
    test = stages.read(method, study.features, "test")
    shots = stages.read(method, study.features, "pool")
    own = split.own_shots().reshape(-1, split.shots)[: len(new)]
    with exact_products():
        images = method.query(state, jax.tree.map(lambda x: x[np.concatenate(chosen)], test))
        means = method.query(state, jax.tree.map(lambda view: view[own].mean(1), shots))
    groups = {
        "Base weights": (state.weights[old], "gold"),
        "Means of the shots": (means, "black"),
        f"Weights from {name}": (state.weights[new], "red"),
    }
    vectors = [unit(x) for x in (images, *(group for group, _ in groups.values()))]
    mapping = manifold.TSNE(perplexity=min(30, len(labels) / 3), random_state=0)
    points = mapping.fit_transform(np.concatenate(vectors))
    points, *marks = np.split(points, np.cumsum([len(x) for x in vectors])[:-1])
    markers = {key: (mark, groups[key][1]) for key, mark in zip(groups, marks, strict=True)}
    names = [split.names[label] + (" (new)" if label >= base else "") for label in shown]
    study.save("tsne.svg", plots.feature_map(points, labels, names, markers))

    # A map distorts distances, so the table measures them in the full space.
    centres = jnp.stack([vectors[0][labels == i].mean(0) for i in range(len(old), len(shown))])
    with exact_products():
        columns = [np.diag(cosine(x, centres)).tolist() for x in vectors[2:]]
    rows = [[split.names[c], *values] for c, *values in zip(new, *columns, strict=True)]
    title = "Cosine with the mean of the class's test images"
    return [Table(title, ["New class", "Mean of the shots", "Weight"], rows, decimals=3)]
