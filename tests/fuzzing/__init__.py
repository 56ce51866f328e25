"""A differential fuzzer: seeded random programs, run eagerly and under `jit`, against a float64 NumPy oracle.

The oracle computes values and gradients with a bound on what rounding may do to each element (`balls.py`,
`oracle.py`), so there is no tolerance to tune. `generating.py` writes the programs, and
`programs.py` runs, compares and shrinks them. `families.py` runs each at several sizes through one jitted function,
in which the Python of `readers.py` reads those sizes. `models.py` instead trains whole random models, and
`machines.py` varies what both run on. `nests.py` nests loops and transforms, against the dual numbers of `duals.py`.
`python -m tests.fuzzing --help` describes a long run.
"""
