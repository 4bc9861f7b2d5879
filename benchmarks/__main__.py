"""Run the named benchmarks, or all of them, and print a table."""

import os
import pkgutil
import platform
import sys
from importlib import import_module

import benchmarks
from benchmarks.harness import HEADER


def find_benchmarks():
    """Each module names its own in a `BENCHMARKS` table, and may have its own `HEADER`."""
    names = [m.name for m in pkgutil.iter_modules(benchmarks.__path__) if m.name != "__main__"]
    return {
        name: (function, getattr(module, "HEADER", HEADER))
        for module in (import_module(f"benchmarks.{name}") for name in names)
        for name, function in getattr(module, "BENCHMARKS", {}).items()
    }


if __name__ == "__main__":
    BENCHMARKS = find_benchmarks()
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"Unknown benchmark {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name in names:
        function, header = BENCHMARKS[name]
        print(f"\n{name}\n\n{header}")
        for row in function():
            print(row, flush=True)
