"""Run the named benchmarks, or all of them, and print a table."""

import os
import pkgutil
import platform
import sys
from importlib import import_module

import benchmarks


def find_benchmarks():
    """Each module names its own in a `BENCHMARKS` table."""
    names = [m.name for m in pkgutil.iter_modules(benchmarks.__path__) if m.name != "__main__"]
    tables = [getattr(import_module(f"benchmarks.{name}"), "BENCHMARKS", {}) for name in names]
    return {name: function for table in tables for name, function in table.items()}


if __name__ == "__main__":
    BENCHMARKS = find_benchmarks()
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"Unknown benchmark {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| job | brainnb | peer | peer's time | ratio | target | notes |\n" + "|---" * 7 + "|")
    for name in names:
        for comparison in BENCHMARKS[name]():
            print(comparison, flush=True)
