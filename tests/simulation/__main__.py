"""`make simulate-faults`: run seeds until enough faults have struck, or replay one seed."""

import argparse
import math
import sys
import time
from collections import Counter
from multiprocessing import Pool

from tests.simulation.report import attempt
from tests.simulation.simulation import FAULTS_EACH


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--stop-early", action="store_true", help="at the first seed that fails")
    parser.add_argument("--replay", type=int, help="run only this seed, and print all its history")
    options = parser.parse_args()
    if options.replay is not None:
        outcome = attempt(options.replay, is_brief=False)
        print(outcome.history, outcome.failure, f"fingerprint {outcome.fingerprint}", sep="\n")
        sys.exit(bool(outcome.failure))

    seeds = range(options.first, options.first + math.ceil(options.faults / FAULTS_EACH))
    began, struck, seen, failures = time.monotonic(), Counter(), Counter(), 0
    with Pool() as pool:
        for outcome in pool.imap(attempt, seeds):
            struck, seen = struck + outcome.struck, seen + outcome.seen
            if outcome.failure:
                failures += 1
                print(
                    outcome.history if failures == 1 else "", outcome.failure, sep="\n", flush=True
                )
                if options.stop_early:
                    sys.exit(1)
    for name, count in (*sorted(struck.items()), *sorted(seen.items())):
        print(f"{count:>9,}  {name}")
    seconds = time.monotonic() - began
    print(f"{struck.total():,} faults, {len(seeds)} seeds, {failures} failed, in {seconds:.0f} s")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
