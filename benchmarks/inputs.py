"""Files such as a user brings, in two sizes whose shapes nothing was tuned to."""

from dataclasses import dataclass

import nibabel
import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks.images import DATA, SURFACES, fs_lr
from brainnb import build_tokenizer, fsaverage5
from brainnb.simulate.film import write_film

MOTION = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]


@dataclass
class Size:
    subjects: int
    regions: int
    tr: float
    frames: dict[str, int]
    widths: dict[str, int]
    series: str
    film_seconds: int
    film_height: int
    dense_frames: int
    surfaces: dict[str, object]


SIZES = {
    "small": Size(
        subjects=23,
        regions=68,
        tr=2,
        frames={"a": 211, "b": 187, "c": 243, "rest": 150},
        widths={"video": 29, "audio": 8},
        series="tsv",
        film_seconds=21,
        film_height=180,
        dense_frames=130,
        surfaces={"cortical": 68},
    ),
    "large": Size(
        subjects=37,
        regions=310,
        tr=0.8,
        frames={"a": 510, "b": 633, "c": 322, "rest": 400},
        widths={"video": 900, "audio": 260, "text": 140},
        series="npy",
        film_seconds=280,
        film_height=360,
        dense_frames=370,
        surfaces={
            "left": SURFACES["L"],
            "right": SURFACES["R"],
            "reference": DATA / "fslr32k/ones.dscalar.nii",
            "cortical": 700,
            "subcortical": 230,
        },
    ),
}


def smooth_noise(rng, frames, columns, keep=0.6):
    return lfilter([1], [1, -keep], rng.normal(size=(frames, columns)), axis=0).astype(np.float32)


def write_parcel_study(folder, size):
    """Three films and rest, with confounds, pairs of relatives, networks and traits."""
    rng, rows = np.random.default_rng(0), []
    labels = [f"parcel-{n}" for n in range(size.regions)]
    mixing = {name: rng.normal(size=(12, n)) for name, n in size.widths.items()}
    tuning = rng.normal(0, 0.2, (12, size.regions))
    for run, frames in size.frames.items():
        causes, features = smooth_noise(rng, frames, 12) * (run != "rest"), {}
        for name in size.widths if run != "rest" else ():
            features[f"features_{name}"] = file = f"{run}_{name}.npy"
            np.save(
                folder / file, causes @ mixing[name] + rng.normal(size=(frames, size.widths[name]))
            )
        for subject in range(size.subjects):
            bold = np.roll(causes, 3, axis=0) @ tuning + smooth_noise(rng, frames, size.regions)
            files = {
                "bold": f"{subject}_{run}.{size.series}",
                "confounds": f"{subject}_{run}_c.tsv",
            }
            if size.series == "npy":
                np.save(folder / files["bold"], bold.astype(np.float32))
            else:
                pd.DataFrame(bold, columns=labels).to_csv(
                    folder / files["bold"], sep="\t", index=False
                )
            # fMRIPrep's tables have hundreds of columns, of which a few are used.
            columns = [*MOTION, "csf", "white_matter", *(f"a_comp_cor_{n:02}" for n in range(120))]
            confounds = pd.DataFrame(0.002 * smooth_noise(rng, frames, 128), columns=columns)
            confounds.to_csv(folder / files["confounds"], sep="\t", index=False)
            who = {"subject": f"s{subject}", "family": f"f{subject // 2}"}
            rows.append(who | {"run": run, "tr": size.tr} | files | features)
    tables = {
        "study": pd.DataFrame(rows),
        "parcels": pd.DataFrame(
            {"label": labels, "network_label": [f"net{n % 7}" for n in range(size.regions)]}
        ),
        "traits": pd.DataFrame(rng.normal(size=(size.subjects, 5)))
        .add_prefix("trait")
        .assign(subject=[f"s{n}" for n in range(size.subjects)]),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.tsv", sep="\t", index=False, na_rep="n/a")


def write_image_study(folder, size):
    """Nine viewers of one film, in dense CIFTI files."""
    rng, frames, rows = np.random.default_rng(0), size.dense_frames, []
    space = build_tokenizer(*(fs_lr() if "left" in size.surfaces else fsaverage5())).space
    axes = nibabel.cifti2.SeriesAxis(0, size.tr, frames), space.axis()
    np.save(folder / "features.npy", smooth_noise(rng, frames, 50))
    for subject in range(9):
        dense = rng.standard_normal((frames, len(axes[1])), np.float32)
        nibabel.Cifti2Image(dense, axes).to_filename(folder / (bold := f"{subject}.dtseries.nii"))
        rows.append({"subject": subject, "run": "film", "bold": bold, "features": "features.npy"})
    pd.DataFrame(rows).to_csv(folder / "study.tsv", sep="\t", index=False)


def write_inputs(folder, size):
    write_parcel_study(folder, size)
    (folder / "images").mkdir()
    write_image_study(folder / "images", size)
    write_film(folder / "film.mp4", size.film_seconds, height=size.film_height)
    write_film(folder / "clip.mp4", size.film_seconds // 7, height=size.film_height)
    (folder / "settings.ini").write_text("[brainnb]\ncache = cache\n")
