"""Small studies with a planted truth, in memory and on disk."""

import numpy as np
from scipy.signal import lfilter

from brainnb import Recording, Scaling, Stimulus, Study, make_splits


def planted_study(subjects=8, frames=150, regions=5, features=4, lag=0, tr=1.0, films=2, seed=0):
    """BOLD is the features `lag` frames earlier, mixed, plus each subject's own AR(1) noise."""
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(features, regions)) / np.sqrt(features)
    recordings = []
    for number in range(films):
        film = Stimulus(f"film{number}", rng.normal(size=(frames, features)))
        response = np.pad(film.features @ mixing, ((lag, 0), (0, 0)))[:frames]
        for subject in range(1, subjects + 1):
            own = lfilter([0.5], [1, -0.8], rng.normal(size=response.shape), axis=0)
            names = {"subject": f"{subject:02}", "run": film.name}
            recordings.append(Recording(100 + response + own, tr=tr, stimulus=film, **names))
    return Study(recordings)


def scaled_parts(study):
    (split,) = make_splits(study)
    return [Scaling.fit(split.train).apply(part) for part in vars(split).values()]


def manifest_rows(folder, study):
    """Save the study's arrays, and return the rows of its manifest."""
    rows = []
    for r in study:
        names = {"bold": f"{r.subject}_{r.run}.npy", "features": f"{r.stimulus_name}.npy"}
        np.save(folder / names["bold"], r.load())
        np.save(folder / names["features"], r.stimulus.features)
        rows.append({"subject": r.subject, "run": r.run, "tr": r.tr, **names})
    return rows


def write_manifest(folder, rows):
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([str(row.get(column, "n/a")) for column in columns] for row in rows)]
    (folder / "study.tsv").write_text("".join("\t".join(line) + "\n" for line in lines))
    return folder / "study.tsv"
