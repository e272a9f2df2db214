"""Simulation-based calibration of each model: `python -m benchmarks calibration`."""

import bayesbandit as bb
from benchmarks.harness import Targets

PRIOR = bb.Prior.fixed(0.0, 4.0, 1.0)
FAMILIES = [
    "normal",
    "student_t",
    "skew_t",
    "bernoulli",
    "negative_binomial",
    "hurdle_lognormal",
    "hurdle_gamma",
]
A = [[1, 0.5, 0], [0, 1, 1]]
MODELS = {
    "closed form": bb.Prior.fixed(0.0, 4.0, 1.0, noise_dof=5),
    **{family: bb.Reference(family, prior=PRIOR) for family in FAMILIES},
    "partial pooling": bb.Reference(pooling="partial", prior=PRIOR),
    "known sensor": bb.Reference(sensor=bb.Sensor(A), prior=PRIOR),
    "±1 contexts": bb.Reference(sensor=bb.Sensor(A, context_law="sign"), prior=PRIOR),
}


def run(targets: Targets) -> None:
    for name, model in MODELS.items():
        passed = bb.calibrate(model, seed=0, progress=False).passed
        targets.at_most(
            f"{name}: of {passed.size} quantities, outside the band", int((~passed).sum()), 0
        )
