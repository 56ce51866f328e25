"""Check many random programs, and print a small script for each that goes wrong."""

import argparse
import faulthandler
import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tqdm import tqdm

from .families import OTHER_BITS, SERVED, generate_family
from .machines import drawn_machine
from .models import generate_model
from .nests import generate_nest

# A program that takes this many seconds, shrinking included, counts as hung.
PATIENCE = 120
_PROGRAMS_PER_MODEL = 25


def drawn(seed):
    """A program or a whole model, and the machine to run it on."""
    if seed % _PROGRAMS_PER_MODEL:
        return generate_family(seed), drawn_machine(seed)
    return generate_model(seed), drawn_machine(seed, small_tiles=True)


def drawn_nest(seed):
    """A program of nested loops and transforms, and its machine."""
    return generate_nest(seed), drawn_machine(seed)


def failure(case, machine):
    """A script for the smallest part of a program or model that goes wrong, or None."""
    if problem := case.mismatch(machine):
        case = case.shrunk(machine)
        return case.reproducer(machine, case.mismatch(machine) or problem)
    return None


def work(draw, seeds, current, failures, served, rounded):
    faulthandler.enable()
    for seed in tqdm(seeds, unit=" programs", disable=None):
        current.value = seed
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        if script := failure(*draw(seed)):
            failures.value += 1
            tqdm.write(f"# Seed {seed}\n{script}\n")
            sys.stdout.flush()
        with served.get_lock():
            served.value += SERVED.pop("calls", 0)
            rounded.value += OTHER_BITS in (script or "")


def supervise(draw, counts, seeds):
    """The number of failures. The work is done in a child, so that a crash is reported and the run goes on."""
    context = multiprocessing.get_context("spawn")
    current, failures = context.Value("q", 0), context.Value("q", 0)
    while seeds:
        current.value = seeds.start
        child = context.Process(target=work, args=(draw, seeds, current, failures, *counts))
        child.start()
        child.join()
        if not child.exitcode:
            break
        failures.value += 1
        print(f"# Seed {current.value} ended the process with status {child.exitcode}", end="\n\n", flush=True)
        seeds = range(current.value + 1, seeds.stop)
    return failures.value


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzzing", description=__doc__)
    parser.add_argument("--programs", type=int, default=1000, help="how many to check")
    parser.add_argument("--seed", type=int, default=0, help="that of the first program; the others count on from it")
    parser.add_argument("--jobs", type=int, default=2, help="how many processes share them")
    parser.add_argument("--nests", action="store_true", help="nest loops and transforms instead")
    options = parser.parse_args()
    os.environ.update(OPENBLAS_NUM_THREADS="1", SHAPETENSOR_CACHE="")
    edges = [options.seed + options.programs * job // options.jobs for job in range(options.jobs + 1)]
    served, rounded = counts = [multiprocessing.get_context("spawn").Value("q", 0) for _ in range(2)]
    with ThreadPoolExecutor(options.jobs) as pool:
        supervised = partial(supervise, drawn_nest if options.nests else drawn, counts)
        failures = sum(pool.map(supervised, map(range, edges, edges[1:])))
    print(f"{served.value} calls ran a program traced for other sizes")
    print(f"{rounded.value} programs were right, but rounded otherwise than an exact one")
    print(f"{options.programs} programs, {failures - rounded.value} wrong")
    return int(failures > 0)
