"""Simulation-based calibration of each model: `python -m benchmarks calibration`."""

import bayesbandit as bb
from bayesbandit.offline.families.registry import FAMILIES
from benchmarks.harness import Targets

LEVEL = 0.01  # the chance that any quantity of any model fails, if all are right
SIMULATIONS = 500  # At so strict a level, fewer would miss a bias of a third of an SD.
PRIOR = bb.Prior.fixed(0.0, 4.0, 1.0)
A = [[1, 0.5, 0], [0, 1, 1]]
MODELS = {
    "closed form": bb.Prior.fixed(0.0, 4.0, 1.0, noise_dof=5),
    **{family: bb.Reference(family, prior=PRIOR) for family in FAMILIES if family != "conjugate"},
    "partial pooling": bb.Reference(pooling="partial", prior=PRIOR),
    "known sensor": bb.Reference(sensor=bb.Sensor(A), prior=PRIOR),
    "±1 contexts": bb.Reference(sensor=bb.Sensor(A, context_law="sign"), prior=PRIOR),
}


def run(targets: Targets) -> None:
    for name, model in MODELS.items():
        passed = bb.calibrate(
            model, seed=0, simulations=SIMULATIONS, level=LEVEL / len(MODELS), progress=False
        ).passed
        targets.at_most(
            f"{name}: of {passed.size} quantities, outside the band", int((~passed).sum()), 0
        )
