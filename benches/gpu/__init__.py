"""hashaccel beside its peers on a GPU. docs/benchmarks.md says how to run it."""
