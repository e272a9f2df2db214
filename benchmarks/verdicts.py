"""How often the verdict is right: `python -m benchmarks.verdicts [--develop] [WORDS...]`.

Each row's right answer is measured, and printed beside the verdicts. It prints the table in
docs/verdict-study.md, and exits with 1 if a row misses its target. Words pick rows by name.
"""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import bayesbandit as bb
from bayesbandit.checks.advice import RECOMMENDED
from bayesbandit.runtime import cores, serial_blas
from benchmarks.study import played, tables, truth
from benchmarks.study.cases import Case

KINDS = played.KINDS | tables.KINDS
FRESH = 500_000  # added to a seed
SOUND, FAULTY = 0.86, 0.75  # of the least true coverage


class Setting(NamedTuple):
    """Thresholds are tuned on one, and the table comes from the other."""

    first_seed: int
    strength: float
    size: float


DEVELOP, PUBLISH = Setting(0, 1.1, 0.8), Setting(2_000_000, 1.0, 1.0)


def make(name: str, rounds: int, setting: Setting, number: int) -> Case:
    return KINDS[name].make(setting.first_seed + number, rounds, setting.strength)


def measure(*which: Any) -> dict[str, float]:
    with serial_blas():
        return truth.measure(make(*which))


def judge(*which: Any) -> dict[str, Any]:
    case = make(*which)
    search = bool(which[-1] < KINDS[which[0]].searches)
    result = bb.compare(case.log, seed=which[-1], remedy=search, progress=False, **case.options)
    record = {name: getattr(result, name) for name in ("verdict", "intervals", "cause")}
    record |= {"lost": result.reward_lost, "recommended": []}
    if (
        search and result.verdict == "inadequate"
    ):  # The remedy is tried on a log that it has not seen.
        fresh = result.remedy and make(*which[:-1], which[-1] + FRESH)
        record["remedy"] = truth.remedy_coverage(fresh, result.remedy) if fresh else None
    if RECOMMENDED in result.advice:
        covered = truth.reference_coverage(case, result)
        record["recommended"] = (
            covered if "result.coefficients" in result.advice else covered[1:] * 2
        )
    return record


def row(name: str, rounds: int, true: dict[str, float], judged: list[dict[str, Any]]) -> list[Any]:
    kind, loss, logs = KINDS[name], true.pop("loss"), len(judged)
    of_kinds = min(value for key, value in true.items() if not key.startswith("arm "))
    verdicts, intervals = (Counter(each[k] for each in judged) for k in ("verdict", "intervals"))
    right = sum(each["cause"] in kind.causes.split() for each in judged)
    recommended = [each["recommended"] for each in judged if each["recommended"]]
    covered = np.mean(recommended, axis=0).min() if recommended else 1.0
    target, met = "between", True
    if (kind.short and rounds <= kind.rounds[0]) or rounds < 100:
        target, met = "too short", verdicts["adequate"] <= 0.1 * logs
    elif min(true.values()) <= FAULTY:
        target, met = "faulty", verdicts["adequate"] <= 0.1 * logs and right >= 0.85 * logs
    elif of_kinds >= SOUND:
        target, met = "sound", intervals["fail"] <= 0.05 * logs and intervals["hold"] >= 0.9 * logs
    # A few logs cannot measure a coverage. The study's last line pools them.
    met &= covered >= 0.85 or len(recommended) < logs / 2
    remedies = [each["remedy"] for each in judged if "remedy" in each]
    cured = [coverage for coverage in remedies if coverage is not None]
    if kind.curable and len(remedies) >= logs / 2:
        met &= len(cured) >= 0.9 * len(remedies) and np.mean(cured) >= 0.85
    return [
        name,
        f"{rounds:,}",
        f"{min(true.values()) if target == 'faulty' else of_kinds:.0%}",
        f"{loss:.2g}",
        " / ".join(str(intervals[answer]) for answer in ("hold", "unknown", "fail")),
        " / ".join(str(verdicts[each]) for each in ("adequate", "inconclusive", "inadequate")),
        right if target == "faulty" else "",
        f"{np.mean([each['lost'] for each in judged]):.2g}",
        f"{covered:.0%} of {len(recommended)}" if recommended else "",
        f"{len(cured)}, {np.mean(cured):.0%}" if cured else "0" * bool(remedies),
        f"{target}: {'met' if met else 'MISSED'}" if target != "between" or not met else "none",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--develop", action="store_true", help="the seeds and values for tuning")
    parser.add_argument("--measured", type=int, default=300, help="logs for the true coverage")
    parser.add_argument("--judged", type=int, default=40, help="logs that get a verdict")
    options = parser.parse_args()
    setting = DEVELOP if options.develop else PUBLISH
    print(
        "| Logs | Rounds | True coverage | True loss | Hold / unknown / fail "
        "| Adequate / inconclusive / inadequate | Right cause | Loss found "
        "| Recommended intervals cover | Remedies, and their coverage | Target |\n| --- |"
        + " ---: |" * 9
        + " --- |"
    )
    missed, recommended = False, []
    with ProcessPoolExecutor(cores()) as pool:
        for name, kind in KINDS.items():
            for size in kind.rounds if any(w in name for w in options.words or [""]) else ():
                which = name, (rounds := max(int(size * setting.size), 2)), setting
                measures = pool.map(partial(measure, *which), range(options.measured), chunksize=10)
                judged = list(pool.map(partial(judge, *which), range(options.judged)))
                cells = row(name, rounds, truth.average(measures), judged)
                print("|", " | ".join(map(str, cells)), "|", flush=True)
                missed |= "MISSED" in cells[-1]
                recommended += [each["recommended"] for each in judged if each["recommended"]]
    if recommended:
        coefficients, rewards = np.mean(recommended, axis=0)
        print(
            f"\nIn all {len(recommended):,} logs, recommended intervals cover {coefficients:.1%} "
            f"of coefficients and {rewards:.1%} of expected rewards."
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
