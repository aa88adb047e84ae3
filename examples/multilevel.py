"""A varying-intercept model for pupils in schools, where the effect of homework differs between schools.

The program leaves that out, so its ordinary interval for the average effect is far too narrow.
"""

from pathlib import Path

import numpy as np

import sandwich_stan as ss

rng = np.random.default_rng(1)
schools, pupils = 40, 25
school = np.repeat(np.arange(schools), pupils)
homework = rng.normal(size=len(school))
level, effect = rng.normal(0.0, 0.8, schools), rng.normal(0.5, 0.6, schools)
score = level[school] + effect[school] * homework + rng.normal(size=len(school))
data = {"N": len(school), "J": schools, "school": school + 1, "homework": homework, "score": score}

program = Path(__file__).with_name("schools.stan")
print(ss.explain(program, data))

fit = ss.sample(program, data, seed=1)
print(fit)

ratio = fit.summary().loc["beta", "ratio"]
print(f"The average effect is 0.5. Its calibrated interval is {ratio:.1f} times as wide as the ordinary one.")
