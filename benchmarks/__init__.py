"""Timings of brainnb beside its peers. Run them with `make bench` on an otherwise idle machine."""
