"""Every limit behind a verdict, with its reason. Coverages are those of a nominal 90% interval."""

# --- How far the closed form may be from the reference ---

# A mean that is off by half an SD covers 86%, and one that is off by a whole SD covers 74%. The
# first limit is on the root mean square over all quantities, which does not grow with their
# number. The second is on the worst one, so that a fault in one of 400 is still seen.
TYPICAL_SHIFT, WORST_SHIFT = 0.5, 1.0

# An SD that is too small by these factors covers 81% and 73%. One that is too large by them
# throws away 36% and 56% of the data.
TYPICAL_RATIO, WORST_RATIO = 1.25, 1.5

# The share of rounds in which Thompson sampling would play another arm. It matches TYPICAL_SHIFT:
# half an SD in the gap between two level arms moves 19% of the choices.
CHOICE_DISTANCE = 0.2

# A limit counts as passed, or as broken, only by more than the Monte Carlo error at this level.
# For a worst case, the level is divided by the number of quantities.
MONTE_CARLO_LEVEL = 0.005

# --- When the residuals call for a richer reference ---

# The level of each kind of test, divided among its candidates. Over all kinds, about 1% of
# well-specified logs get a needless extension, which then still has to change the posterior.
TEST_LEVEL = 0.002

# Residuals say little until an arm has this many more rows than coefficients, and this many
# rewards that differ from its usual one.
SPARE_ROWS, FEWEST_EVENTS = 20, 5

# In a long log anything is significant, so these also need a size that could matter.
TAIL_GAIN = 1.1  # the precision that a Student-t fit gains over least squares
NOISE_EXPLAINED = 0.005  # the share of the variance in the residuals' size that a feature explains
SHAPE_DISTANCE = 0.04  # Kolmogorov's distance between the rewards and the fitted family

# An outlying row with this leverage fixes a coefficient nearly alone, and nothing can check it.
LEVERAGE = 0.9

# The usual rule for logistic regression asks for 10 events a coefficient. Below half of that,
# scarce events are the likeliest reason for a disagreement.
EVENTS_PER_COEFFICIENT = 5

# A fixed noise SD is named as a cause when it is off by this factor, half of TYPICAL_RATIO's.
NOISE_MISMATCH = 1.12
