"""template-ar beside rr-ar on real data, streaming, and banded ridge beside himalaya."""

import numpy as np
from scipy import fft
from scipy.signal import lfilter

from benchmarks.harness import Comparison, clip_study, timed
from benchmarks.images import DATA
from brainnb import Benchmark, Recording, Stimulus, read_manifest
from brainnb.predictors.banded import BandedRidge
from brainnb.predictors.stream import Stream


def template():
    for manifest in ("films.tsv", "new-film.tsv"):
        study = read_manifest(DATA / "song" / manifest)
        result = Benchmark(study, ["rr-ar", "template-ar"], lag=0).run()
        ridge, ours = (fit["seconds"] + fit["scoring_seconds"] for fit in result.fits)
        table = result.scores.table()
        gain = (table.loc["template-ar"] - table.loc["rr-ar"]).min()
        scores = table.loc["template-ar", ["1", "4", "32", "96", "never"]].round(4).tolist()
        notes = f"r = {scores} at H = 1, 4, 32, 96, never; the least gain is {gain:.3f}"
        yield Comparison(f"template-ar on SONG's {manifest}", ours, "rr-ar", ridge, 0.5, notes)


def filtered_noise():
    """What a whole-run high-pass like SONG's gives to AR(1) noise like SONG's."""
    noise = lfilter([1], [1, -0.63], np.random.default_rng(0).normal(size=(27, 1400, 50)), axis=1)
    cosines = fft.dct(noise, axis=1)
    cosines[:, : round(2 * 1400 * 0.009)] = 0
    for kind, bold in {"unfiltered": noise, "high-passed": fft.idct(cosines, axis=1)}.items():
        study = [Recording(own, tr=1, subject=str(n)) for n, own in enumerate(bold)]
        scores = Benchmark(study, ["template-ar", "rr-ar"], refresh=[32]).run().scores
        ours, ridge = scores.summary().r
        yield f"| AR(1) noise, {kind} | | | | | | r at H = 32: template-ar {ours:.3f}, rr-ar {ridge:.3f} |"


def stream():
    study = clip_study(4, 1000, 200, clips=2, frames=400)
    options = {"refresh": [1], "lag": 0, "penalty": 1.0, "zscore_runs": "causal"}
    for name, model in Benchmark(study, ["template-ar", "rr-ar"], **options).run().models.items():
        run = study[-1]
        live = Stream(model, run.stimulus)
        seconds, forecasts = zip(*(timed(live.push, frame) for frame in run.load()), strict=True)
        gap = np.abs(np.vstack(forecasts[7:-1]) - model.predict(run, [1]).predicted(1)).max()
        median, slow = np.percentile(seconds[7:], [50, 99]) * 1000
        verdict = f"10 ms {'met' if slow < 10 else 'MISSED'}"
        notes = f"99% within {slow:.1f} ms; differs from the batch by {gap:.0e}"
        yield f"| Streaming {name}, R = 1,000 | {median:.1f} ms a frame | | | | {verdict} | {notes} |"


def banded():
    """Both choose a penalty for each of three bands, and a factor for each region, on one held-out film."""
    from himalaya.ridge import GroupRidgeCV

    rng, frames, regions = np.random.default_rng(0), 600, 300
    widths = {"video": 100, "audio": 300, "text": 400}
    mixing = rng.normal(size=(100, regions)) * rng.uniform(0, 0.1, regions)
    films = []
    for name in "abcde":
        film = Stimulus(name, rng.normal(size=(frames, sum(widths.values()))), widths)
        response = film.features[:, :100] @ mixing
        noisy = response + rng.normal(size=(5, frames, regions))
        films.append(
            [
                Recording(y, tr=1, subject=str(n), run=name, stimulus=film)
                for n, y in enumerate(noisy)
            ]
        )
    train, validation, test = [*films[0], *films[1], *films[2]], films[3], films[4]

    def rows(recordings):
        return (
            np.vstack([get(r)[8:] for r in recordings])
            for get in (Recording.features, Recording.load)
        )

    ours, ridge = timed(BandedRidge(history=False, regionwise=True).fit, train, validation)
    (x, y), (new, measured) = rows(train + validation), rows(test)
    peer = GroupRidgeCV(
        np.repeat(range(3), list(widths.values())),
        solver_params={"alphas": np.logspace(0, 8, 9), "n_iter": 10, "progress_bar": False},
        cv=[np.split(np.arange(len(x)), [len(x) * 3 // 4])],
        random_state=0,
    )
    theirs, _ = timed(peer.fit, x, y)
    errors = [np.mean((p - measured) ** 2) for p in (new @ ridge.coefficients, peer.predict(new))]
    notes = (
        "error on a new film {:.3f} against {:.3f}, which is refitted on the validation film too"
    )
    job = "Banded, region-wise ridge, 8,880 rows, R = 300, D = 800"
    yield Comparison(job, ours, "himalaya, 10 candidates", theirs, 2, notes.format(*errors))


BENCHMARKS = {
    "template": template,
    "filtered-noise": filtered_noise,
    "stream": stream,
    "banded": banded,
}
