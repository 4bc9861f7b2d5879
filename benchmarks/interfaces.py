"""Every feature through Python and through the command line, each in a fresh process."""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import nbformat

from benchmarks.harness import BRAINNB, watched
from benchmarks.inputs import SIZES, write_inputs
from brainnb.run.experiments import find_experiment

HEADER = "| job | Python | command line | peak memory |\n|---|--:|--:|--:|"


def experiment_runs(size):
    """Each run's folder, experiment and parameters. Later runs read earlier ones.

    Training is cut short, since its budget is a setting and its steps have their own benchmarks.
    """
    study, large = {"data": "study.tsv"}, size is SIZES["large"]
    one_seed = study | {"seeds": 0, "refresh": "1,32"}
    frozen = study | {"checkpoint": "runs/pretrain"}
    networks = "mlp,gru,brainvista,neuroworld,tribe,mirage,mamba"
    return {
        "benchmark": ("benchmark", study),
        "benchmark-banded": (
            "benchmark",
            one_seed | {"models": "rr-stim-banded-regionwise", "checks": "quick"},
        ),
        "benchmark-neural": (
            "benchmark",
            one_seed | {"models": networks, "epochs": 1, "checks": "quick"},
        ),
        "regional": ("regional", {"run": "runs/benchmark"}),
        "context_length": ("context_length", study),
        "penalty_sweep": ("penalty_sweep", study),
        "reduced_rank": ("reduced_rank", study),
        "minibatch_ridge": ("minibatch_ridge", one_seed | {"epochs": 2}),
        "training_rollout": ("training_rollout", one_seed | {"epochs": 1}),
        "parameter_counts": ("parameter_counts", study),
        "representations": ("representations", study),
        "hrf_simulation": ("hrf_simulation", {"subjects": 130 if large else 13, "noise": 0.1}),
        "tokenize": ("tokenize", size.surfaces),
        "benchmark-images": (
            "benchmark",
            {"data": "images/study.tsv", "tokenizer": "runs/tokenize"},
        ),
        "features": ("features", {"media": "film.mp4"}),
        "features-pretrained": ("features", {"media": "clip.mp4", "encoders": "small"}),
        "pretrain": ("pretrain", study | {"updates": 20}),
        "multimodal": ("multimodal", frozen | {"updates": 20}),
        "fingerprinting": ("fingerprinting", frozen),
        "task_decoding": ("task_decoding", frozen | {"labels": "rest:rest,*:film"}),
        "phenotypes": ("phenotypes", study | {"phenotypes": "traits.tsv", "updates": 5}),
    }


# What is not an experiment: a program, and the command that does the same, if there is one.
OTHER_JOBS = {
    "check": ("brainnb.Benchmark(brainnb.open_study('study.tsv'))", "check study.tsv"),
    "figures": (
        "brainnb.export_figures('runs/regional', 'python-figures')",
        "figures runs/regional",
    ),
    "score a stored model": (
        "brainnb.open_run('runs/benchmark').model('rr-ar').score(brainnb.open_study('study.tsv'))",
        None,
    ),
    "open an explorer": ("brainnb.explore_run('runs/benchmark')", None),
    "export maps": (
        "run = brainnb.open_run('runs/benchmark-images')\n"
        "maps = run.scores.by_region().pivot_table('r', 'region', 'refresh')\n"
        "brainnb.export_maps(run.tokenizer, maps, 'maps.dscalar.nii')",
        None,
    ),
}


def as_program(experiment, parameters):
    """The notebook's calls as a plain program, with no kernel and no report."""
    cells = nbformat.read(find_experiment(experiment).path, 4).cells
    given = "".join(f"\n{name} = {str(value)!r}" for name, value in parameters.items())
    return "\n".join(
        cell.source + given * ("parameters" in cell.metadata.get("tags", []))
        for cell in cells
        if cell.cell_type == "code"
    )


def jobs(size):
    """Each job's name, program and command."""
    for name, (experiment, parameters) in experiment_runs(size).items():
        words = [f"{key}={value}" for key, value in parameters.items()]
        program = as_program(experiment, parameters | {"out": f"python/{name}"})
        yield name, program, ["run", experiment, *words, "--out", f"runs/{name}"]
    for name, (program, command) in OTHER_JOBS.items():
        yield name, f"import brainnb\n{program}", command and command.split()


def with_empty_cache(command, folder):
    shutil.rmtree(folder / "cache", ignore_errors=True)
    return watched(command, folder)


def compare(size):
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(folder := Path(scratch), size)
        for name, program, command in jobs(size):
            python, peak = with_empty_cache([sys.executable, "-c", program], folder)
            shell = ""
            if command:
                seconds, peak = with_empty_cache([BRAINNB, *command], folder)
                shell = f"{seconds:.1f} s"
            yield f"| {name} | {python:.1f} s | {shell} | {peak:.1f} GiB |"


BENCHMARKS = {f"{name}-inputs": partial(compare, size) for name, size in SIZES.items()}
