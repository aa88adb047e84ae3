"""Every threshold behind a correction, a refusal or a doubt. Lengths are in standard errors."""

# --- Leverage

# Leverage is clipped here, so that no score grows more than tenfold. Reaching it is a doubt.
MOST_LEVERAGE = 0.9
# Above this leverage, the default checks an inflated score against the likelihood without its unit.
CHECKED_LEVERAGE = 0.5
# A unit whose whitened Hessian has a larger positive diagonal sum gets that Hessian in full.
SCREEN = 0.02
# The whitened score variance is floored at these multiples of the largest leverage and of the prior's largest
# share of the curvature, and at most at 1. So a small sample is never believed to beat the model.
FLOOR_PER_LEVERAGE = 6.0
FLOOR_PER_PRIOR_SHARE = 20.0

# --- Directions that rest on one unit, or on the prior

# Squared scores below this share of the typical direction's are zero but for rounding.
NO_SCORE = 1e-8
# A parameter is model-based when such directions hold more than this share of its variance.
MODEL_BASED_SHARE = 1e-6
# Parameters of their own for this share of the units are fixed effects, and not an accident.
FIXED_EFFECTS_SHARE = 0.5

# --- Kinks

# A whitened gradient that still jumps this much, over however short a step, has a kink.
KINK_JUMP = 4e-4
# Its curvature is averaged over a cloud this wide. Over a cloud TIE_CLOUD times wider, the curvature falls to
# 1 / TIE_CLOUD where all the kinks coincide, and hardly at all where they are spread out.
CLOUD_WIDTH = 1.5
TIE_CLOUD = 3.0
TIED_CURVATURE = 0.45
# Leverage then comes from the scores, and one row's is capped here.
MOST_STAND_IN_LEVERAGE = 0.3
# A posterior this many times wider than the sandwich, whose mean is this far from its mode, is centred on the
# mode.
TOO_WIDE = 1.5
OFF_CENTRE = 0.3

# --- Doubts

# A parameter rests on this many units if they hold this share of the curvature in some direction,
# and that share of the parameter's own.
FEW_UNITS = 3
FEW_UNITS_DIRECTION_SHARE = 0.9
FEW_UNITS_PARAMETER_SHARE = 0.5
# Scores are autocorrelated when the first autocorrelation is this large and significant at this level.
AUTOCORRELATION = 0.1
AUTOCORRELATION_LEVEL = 0.005
# Prior and data conflict when they are this many standard deviations apart, and that moves the mode so far.
CONFLICT_DISTANCE = 3.5
CONFLICT_SHIFT = 0.5
# The likelihood may lack a maximum if the prior holds this share of the curvature, or pulls this hard.
PRIOR_SHARE = 0.02
PRIOR_PULL = 0.3
# The posterior is far from normal when its sd and that which the mode's curvature gives differ so many times.
NOT_NORMAL_RATIO = 2.0
# With fewer units a parameter, joint regions cover too little, though single intervals hold.
UNITS_FOR_JOINT_COVERAGE = 10

# The bootstrap has no small-sample correction, and covers too little with fewer degrees of freedom.
BOOTSTRAP_DEGREES_OF_FREEDOM = 20

# --- Convergence

R_HAT = 1.05
SMALLEST_ESS = 100
DIVERGENT_SHARE = 0.002


def dominant_share(units: float) -> float:
    """The share of a parameter's score variance that FEW_UNITS of so many units rarely reach by chance."""
    return min(0.55 + 2.5 / units**0.5, 0.96) if units >= 15 else float("inf")


# --- Multilevel models

# Values with a fixed prior are latent, and not coefficients, from this many levels and this share of the
# curvature. With a weaker prior they are fixed effects.
FEWEST_LATENT_LEVELS = 20
LATENT_PRIOR_SHARE = 0.04
# A second, crossed factor supplies units from this many levels.
FEWEST_CROSSED_LEVELS = 10
# Latent values that span the units need this many rows each, or the program is refused.
ROWS_A_SPANNING_VALUE = 3
# They are adjusted given this many units a coordinate, and a mean squared whitened slope of at most this.
UNITS_A_SPANNING_VALUE = 10
SPANNING_ROUGHNESS = 4.0
