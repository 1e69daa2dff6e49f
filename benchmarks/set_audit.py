"""The search of a set's cases for duplicates and given-away answers, at two sizes.

    python benchmarks/set_audit.py [--cases 10000]

Each input is a shared prompt and 80 words. One case in 50 is a copy of another with three words changed.
Exits 1 when ten times the cases take over 20 times as long, or under 99% of the copies are found.
"""

import argparse
import random
import sys
import time

from targets import Targets

from signaldb_core.cases.case import Case
from signaldb_core.set_audit.report import examine_cases

MAX_RATIO, MAX_MISSED_PERCENT = 20, 1


def made(count: int) -> tuple[list[Case], set[str]]:
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghijklmnop", k=6)) for _ in range(20_000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]  # As in natural text.
    drawn = chance.choices(words, weights, k=80 * count)
    texts, copies = [drawn[80 * at : 80 * at + 80] for at in range(count)], range(1, count, 50)
    answers = [f"answer {at}" for at in range(count)]
    for at in copies:
        texts[at], answers[at] = list(texts[at - 1]), answers[at - 1]
        for place in chance.sample(range(80), 3):
            texts[at][place] = chance.choice(words)
    prompt = " ".join(words[-60:])
    cases = [Case(f"{prompt}\n{' '.join(texts[at])}", answers[at], id=str(at)) for at in range(count)]
    return cases, set(map(str, copies))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=10_000)
    size, targets, seconds = parser.parse_args().cases, Targets(), []
    for count in (size // 10, size):
        cases, copies = made(count)
        began = time.process_time()
        found = {lead.case_id for lead in examine_cases(cases).leads["duplicates"]}
        seconds.append(time.process_time() - began)
        print(f"{count:,} cases: {seconds[-1]:.2f} s, {len(found & copies)} of {len(copies)} copies found")
        targets.at_most("copies missed", 100 * len(copies - found) / len(copies), MAX_MISSED_PERCENT, "%")
        targets.at_most("others named", len(found - copies), 0, "")
    targets.at_most("CPU time for ten times the cases", seconds[1] / seconds[0], MAX_RATIO)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
