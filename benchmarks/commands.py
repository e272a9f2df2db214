"""Whole commands: starting up, and the full reproduction of the paper."""

import tempfile

from benchmarks.harness import DATA, Targets, command


def run(targets: Targets) -> None:
    for arguments in (("-c", "import bayesbandit"), ("-m", "bayesbandit", "--help")):
        targets.at_most(f"python {' '.join(arguments)}: seconds", command(*arguments)[1], 1)
    tables = (
        "--eye-movements",
        DATA / "eye_movements.csv.gz",
        "--eeg",
        DATA / "eeg_eye_state.arff.gz",
    )
    with tempfile.TemporaryDirectory() as out:
        reproduce = (
            "-m",
            "bayesbandit",
            "reproduce",
            "--out",
            out,
            *(tables if DATA.is_dir() else ()),
        )
        targets.note("reproduce --quick", command(*reproduce, "--quick")[1], "s")
        _, seconds, peak = command(*reproduce)
    targets.at_most("reproduce: seconds", seconds, 300)
    targets.at_most("reproduce: peak GB", peak, 2)
