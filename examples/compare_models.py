"""Three models of visits to the doctor. The sandwich mends a Poisson's intervals, but not its predictions."""

import sandwich_stan as ss
from sandwich_stan.workflow.program.bundled import DOCTOR_VISITS_CREDIT

data = ss.doctor_visits()
print(DOCTOR_VISITS_CREDIT, end="\n\n")

programs = {
    "Poisson": "poisson_regression",
    "negative binomial": "negative_binomial_regression",
    "zero-inflated Poisson": "zero_inflated_poisson_regression",
}
fits = {name: ss.sample(program, data, chains=2, seed=1) for name, program in programs.items()}

table = ss.compare(fits)
print(table.drop(columns="warnings").round(2).to_string(), end="\n\n")

print(fits["Poisson"].check_predictions(), end="\n\n")
print("Poisson, adjusted draws:", fits["Poisson"].check_predictions(adjusted=True).verdict, end="\n\n")

best = table.index[0]
print(f"The best model, {best}:", fits[best].check_predictions(), sep="\n")
