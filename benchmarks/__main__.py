"""Run the named benchmarks, or all of them, and print a table."""

import os
import platform
import sys

from benchmarks import balloon, images, ridge, rollout, training_step

BENCHMARKS = {
    "balloon": balloon.compare,
    "ridge-mid": ridge.compare_mid,
    "ridge-hcp": ridge.compare_hcp,
    "rollout": rollout.compare,
    "training-step": training_step.compare,
    "patches": images.compare_patches,
    "nifti": images.compare_nifti,
    "cifti": images.compare_cifti,
}

if __name__ == "__main__":
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"Unknown benchmark {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| job | brainnb | peer | peer's time | ratio | target | notes |\n" + "|---" * 7 + "|")
    for name in names:
        for comparison in BENCHMARKS[name]():
            print(comparison, flush=True)
