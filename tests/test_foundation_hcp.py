"""The foundation model's experiments from end to end, on generated files in HCP's layout."""

import numpy as np
import pandas as pd
import pytest
from nibabel import gifti
from test_datasets import hcp_folder, made, noise, write_image

from brainnb import load_foundation, run_experiment

pytestmark = pytest.mark.slow
REST_7T = [f"rfMRI_REST{n}_7T_{way}" for n, way in enumerate(("PA", "AP") * 2, 1)]
REST_3T = [f"rfMRI_REST{n}_{way}" for n in (1, 2) for way in ("LR", "RL")]


def write_runs(root, subjects, runs):
    """Each subject mixes the columns in their own way."""
    for subject in subjects:
        mixing = np.random.default_rng(subject).normal(size=(6, 6))
        for run in runs:
            name = f"{run}_Atlas_MSMAll_hp2000_clean.dtseries.nii"
            write_image(hcp_folder(root, str(subject), run) / name, noise(90) @ mixing)
    (root / "families.csv").write_text(
        "Subject,Family_ID\n" + "".join(f"{n},F{n // 2}\n" for n in range(100, 130))
    )
    return {
        "families": root / "families.csv",
        "atlas": write_image(root / "fine.dtseries.nii", [[1, 2, 3, 4, 5, 6]]),
        "updates": 2,
    }


def test_the_papers_demo_compares_two_tokenizations_of_eight_new_subjects(tmp_path):
    options = write_runs(tmp_path, range(100, 130), REST_7T)
    coarse = write_image(tmp_path / "coarse.dtseries.nii", [[1, 1, 2, 3, 3, 4]])
    options |= {"data": f"hcp-demo:{tmp_path}", "compare": coarse, "windows": 60}
    run = run_experiment("fingerprinting", options, tmp_path / "out")
    top = (
        pd.read_csv(run.folder / "fingerprinting.tsv", sep="\t").query("k == 1").set_index("model")
    )
    assert (top.chance == 1 / 8).all()
    assert top.accuracy[["mamba", "mamba-atlas", "fc"]].min() > 0.5
    assert any(note.startswith("The model is demo") for note in run.record["warnings"])


def test_two_field_strengths_pretrain_together_with_their_own_anatomy(tmp_path):
    write_runs(tmp_path, range(100, 110), REST_7T)
    options = write_runs(tmp_path, range(100, 120), REST_3T)
    for subject in range(100, 120):
        folder = tmp_path / f"{subject}/MNINonLinear/fsaverage_LR32k"
        for name in ("thickness", "sulc", "MyelinMap"):
            write_image(folder / f"{subject}.{name}_MSMAll.32k_fs_LR.dscalar.nii", noise(1))
        for side in "LR":
            corners = gifti.GiftiDataArray(np.float32(noise(3)[:, :3]), "pointset")
            triangle = gifti.GiftiDataArray(np.int32([[0, 1, 2]]), "triangle")
            path = made(folder / f"{subject}.{side}.midthickness.32k_fs_LR.surf.gii")
            gifti.GiftiImage(darrays=[corners, triangle]).to_filename(path)
    options["data"] = f"hcp-rest-3t:{tmp_path},hcp-rest-7t:{tmp_path}"
    run = run_experiment("pretrain", options, tmp_path / "out")
    model = load_foundation(run.folder)
    tested = pd.read_csv(run.folder / "forecast_by_subject.tsv", sep="\t", dtype={"subject": str})
    assert set(tested.dataset) == {1, 2}
    assert set(tested.subject).isdisjoint([*model.exposure.train, *model.exposure.validation])
    assert sorted(model.anatomy) == ["area", "myelin", "sulc", "thickness"]
    assert model.tokens == run.tokenizer.digest()
