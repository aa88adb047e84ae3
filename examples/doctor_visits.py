"""A Poisson regression of visits to the doctor, whose ordinary intervals are about three times too narrow."""

import sandwich_stan as ss
from sandwich_stan.workflow.program.bundled import DOCTOR_VISITS_CREDIT

data = ss.doctor_visits()
print(DOCTOR_VISITS_CREDIT)
print("beta follows the columns of X:", ", ".join(data["X"]), end="\n\n")

fit = ss.sample("poisson_regression", data, seed=1)
print(fit, fit.diagnose(), sep="\n\n")
