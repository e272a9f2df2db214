"""How often the verdict is right: `python -m benchmarks.verdicts [LOGS]`, 40 logs a row by default.

Prints the table in docs/verdicts.md, and exits with 1 if a row misses its target.
"""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import bayesbandit as bb
from bayesbandit.runtime import cores
from benchmarks.scenarios import SCENARIOS


def judge(name: str, seed: int) -> tuple[str, str | None]:
    log, options = SCENARIOS[name].make(seed)
    result = bb.compare(log, seed=seed, progress=False, **options)
    return result.verdict, result.cause


def main(logs: int = 40) -> int:
    print("| Logs | Adequate | Inconclusive | Inadequate | Right cause | Target |")
    print("| --- | ---: | ---: | ---: | ---: | --- |")
    missed = False
    with ProcessPoolExecutor(cores()) as pool:
        for name, scenario in SCENARIOS.items():
            results = list(pool.map(judge, [name] * logs, range(logs)))
            verdicts = Counter(verdict for verdict, _ in results)
            right = results.count(("inadequate", scenario.cause))
            met = right >= 0.9 * logs
            if scenario.cause is None:
                met = verdicts["adequate"] >= 0.9 * logs and verdicts["inadequate"] <= 0.05 * logs
            counts = [verdicts[verdict] for verdict in ("adequate", "inconclusive", "inadequate")]
            cells = [name, *counts, right if scenario.cause else "", "met" if met else "missed"]
            print("|", " | ".join(map(str, cells)), "|", flush=True)
            missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
