"""The commands that run and study experiments."""

import contextlib
import logging
from collections.abc import Iterator

from absl import flags

from fscil_jax.cli import comparing, parsing, settings
from fscil_jax.errors import printable, require, require_choice


def run(arguments: list[str]) -> None:
    """Trains, runs the sessions and prints their accuracies.

    The same command again, without --fresh, resumes.
    """
    values = _run_flags()
    request = settings.parse(values, arguments)
    experiment = settings.experiment(request.config, request.overrides)
    folder = _workdir(values, request.path.stem)

    import jax

    from fscil_jax import runner
    from fscil_jax.hardware import hosts
    from fscil_jax.report import summary

    with _connected(values), contextlib.ExitStack() as stack:
        if values.profile:
            options = jax.profiler.ProfileOptions()
            options.python_tracer_level = 0  # Python's calls would crowd out XLA's operations.
            stack.enter_context(jax.profiler.trace(values.profile, profiler_options=options))
        outcome = runner.run(
            experiment, folder, parsing.data_dir(values), values.tensorboard, values.fresh
        )
        if hosts.is_first():
            print(summary.for_terminal(outcome))
            parsing.note(f"results.json, report.html and model/ are in {printable(folder)}")


def sweep(arguments: list[str]) -> int:
    """Runs every combination of some settings' values, and prints their table.

    Put commas between a setting's values, as in --config.seed=0,1,2. The runs share the stages that
    they have in common, and the same command again resumes. It uses the validation protocol unless
    you give --config.data.validation=false.
    """
    values = _workdir_flags("runs/<experiment>-sweep")
    comparing.define(values)
    request = settings.parse(values, arguments)
    folder = _workdir(values, f"{request.path.stem}-sweep")

    from fscil_jax.cli import grid
    from fscil_jax.runner import sweeping

    points = grid.points(request)
    for method in comparing.options(values).methods:  # Checked now, and not after the training.
        require_choice("each of --methods", method, points[0].experiment.methods)
    parsing.start_jax()
    data_dir = parsing.data_dir(values)
    finished = sweeping.sweep(points, folder, data_dir, values.tensorboard, values.fresh)
    if finished:
        comparing.show(finished, values)
    parsing.note(f"\n{len(finished)} of {len(points)} runs finished, in {printable(folder)}")
    return int(len(finished) < len(points))


def check(arguments: list[str]) -> None:
    """Verifies an experiment's data and split, and with --hardware this machine. It saves nothing.

    It takes the flags of `fscil run`, so that you can check a command before you queue it.
    """
    values = _run_flags()
    about = "Also times a few steps of each stage, and compares them with float32 on the CPU."
    flags.DEFINE_bool("hardware", False, about, flag_values=values)
    request = settings.parse(values, arguments)
    experiment = settings.experiment(request.config, request.overrides)

    from fscil_jax import tables
    from fscil_jax.cli import checking
    from fscil_jax.hardware import hosts
    from fscil_jax.runner import reading

    with _connected(values) if values.hardware else contextlib.nullcontext():
        parsing.start_jax(accelerator=values.hardware)
        data = reading.read_data(experiment, parsing.data_dir(values), values.fresh)
        if hosts.is_first():
            print(tables.as_text(checking.sessions(experiment, data)), flush=True)
        if values.hardware:
            table, wrong = checking.stages(experiment, data)
            if hosts.is_first():
                print("\n" + tables.as_text(table), flush=True)
            advice = "try --config.precision=float32, or another version of JAX"
            require(not wrong, f"too far from float32 on the CPU: {', '.join(wrong)}; {advice}")


def analyse(arguments: list[str]) -> None:
    """Studies a finished run, as the papers' ablations and figures do.

    ANALYSIS is modules, calibration, lambda, components, orthogonality, tsne, neighbours, noise or
    cost. RUN is the run's folder.
    """
    values = flags.FlagValues()
    parsing.define_table_format(values)
    parsing.define_data_dir(values)
    name, folder = parsing.positional(values, arguments, "ANALYSIS", "RUN")

    from fscil_jax import tables
    from fscil_jax.runner import analyses

    parsing.start_jax()
    found = analyses.analyse(name, folder, parsing.data_dir(values))
    print(*map(tables.RENDERERS[values.format], found), sep="\n\n")


COMMANDS = {f.__name__: f for f in (run, sweep, check, analyse, comparing.compare)}


def _workdir_flags(default: str) -> flags.FlagValues:
    values = flags.FlagValues()
    about = f"The folder of checkpoints and results. Default: {default}"
    flags.DEFINE_string("workdir", None, about, flag_values=values)
    about = "Computes every stage again, and replaces the stored ones."
    flags.DEFINE_bool("fresh", False, about, flag_values=values)
    flags.DEFINE_bool("tensorboard", False, "Also logs for TensorBoard.", flag_values=values)
    return values


def _run_flags() -> flags.FlagValues:
    values = _workdir_flags("runs/<experiment>")
    about = "A folder for a trace, which XProf and Perfetto open."
    flags.DEFINE_string("profile", None, about, flag_values=values)
    about = "To run on several hosts: the first one's HOST:PORT."
    flags.DEFINE_string("coordinator", None, about, flag_values=values)
    about = "How many hosts there are."
    flags.DEFINE_integer("num_processes", None, about, lower_bound=1, flag_values=values)
    about = "This host's number, from 0."
    flags.DEFINE_integer("process_id", None, about, lower_bound=0, flag_values=values)
    about = "Takes those three from SLURM, a TPU pod, or TPUs on Kubernetes Engine."
    flags.DEFINE_enum("cluster", None, ["slurm", "tpu", "gke"], about, flag_values=values)
    about = "Does the same, and tries every kind of cluster that JAX knows."
    flags.DEFINE_bool("detect_cluster", False, about, flag_values=values)
    return values


@contextlib.contextmanager
def _connected(values: flags.FlagValues) -> Iterator[None]:
    """Starts JAX with any other hosts, of which only the first then logs its progress."""
    from fscil_jax.hardware import hosts

    parsing.start_jax()
    peers = values.coordinator, values.num_processes, values.process_id
    with hosts.connected(*peers, values.cluster or values.detect_cluster):
        if not hosts.is_first():
            logging.getLogger("fscil_jax").setLevel(logging.ERROR)
        yield


def _workdir(values: flags.FlagValues, name: str) -> str:
    require(values.workdir != "", "--workdir must not be empty")
    return values.workdir or f"runs/{name}"
