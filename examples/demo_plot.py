"""The README's plot: ordinary and adjusted intervals for a Poisson regression of visits to a doctor.

python examples/demo_plot.py docs/demo.png
"""

import sys

import sandwich_stan as ss

data = ss.doctor_visits()
fit = ss.sample("poisson_regression", data, seed=1)

names = {f"beta[{number}]": column for number, column in enumerate(data["X"].columns, start=1)}
figure = ss.plot_intervals(fit, labels=names)
path = sys.argv[1] if len(sys.argv) > 1 else "demo.png"
figure.savefig(path, dpi=130)
print(f"Wrote {path}")
