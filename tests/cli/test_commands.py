import contextlib
import dataclasses
import io
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import sandwich_stan as ss
from sandwich_stan.cli import commands
from sandwich_stan.workflow.program import bundled

RSTAN = Path(__file__).parents[1] / "engine" / "files"
COMMAND = Path(sys.executable).with_name("sandwich-stan")
SHORT = ["--chains", 2, "--seed", 1]


def run(*arguments, status=0):
    result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def table(*arguments):
    return pd.read_csv(io.StringIO(run(*arguments, "--format", "csv").stdout), index_col=0)


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    """A data file of overdispersed counts, with every kind of label."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=400)
    data = {
        "X": np.column_stack([np.ones(400), x]),
        "y": rng.poisson(np.exp(1 + 0.5 * x) * rng.gamma(2, 0.5, 400)),
        "town": np.array([f"é{k % 40}" for k in range(400)]),
        "year": np.arange(400) // 8,
        "region": np.arange(400) % 4,
        "lopsided": np.minimum(np.arange(400), 10),
        "w": rng.uniform(1, 2, 400),
    }
    path = tmp_path_factory.mktemp("my data") / "counts.json"
    path.write_text(json.dumps({name: values.tolist() for name, values in data.items()}))
    return path


@pytest.fixture(scope="module")
def saved(counts):
    paths = [counts.with_name(f"{name}.nc") for name in ("poisson", "negative_binomial")]
    for path in paths:
        run("sample", f"{path.stem}_regression", counts, *SHORT, "--save", path)
    return paths


def test_help_loads_no_numerical_library():
    script = (
        "import sys; from sandwich_stan.cli import commands\n"
        "for name in commands.commands: commands([name, '--help'], standalone_mode=False)\n"
        "sys.exit('numpy' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("Usage:")) == (0, 11)


def test_install_and_doctor_agree_on_the_cmdstan():
    folder = run("install").stdout.split(" is ready in ")[1].strip()
    report = run("doctor").stdout
    assert folder in report
    assert "compiles, and links" in report


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--correction none --root symmetric", {"correction": "none", "root": "symmetric"}),
        ("--cluster town", {"cluster": "town"}),
        ("--cluster town --cluster year", {"cluster": ["town", "year"]}),
        ("--lags 2 --time year", {"lags": 2, "time": "year"}),
        ("--lags auto", {"lags": "auto"}),
        (
            "--weights w --strata region --cluster town",
            {"weights": "w", "strata": "region", "cluster": "town"},
        ),
        ("--likelihood log_lik", {"likelihood": "log_lik"}),
    ],
)
@pytest.mark.filterwarnings("ignore::sandwich_stan.errors.SandwichWarning")
def test_optimize_gives_what_python_gives(counts, flags, options):
    expected = ss.optimize("poisson_regression", counts, seed=1, **options).summary(prob=0.8)
    found = table("optimize", "poisson_regression", counts, "--seed", 1, "--prob", 0.8, *flags.split())
    pd.testing.assert_frame_equal(found, expected)


def test_sample_and_summary_give_what_python_gives(counts, saved):
    expected = ss.sample("poisson_regression", counts, chains=2, seed=1).summary()
    pd.testing.assert_frame_equal(table("summary", saved[0]), expected)
    rows = json.loads(run("summary", saved[0], "--format", "json").stdout)
    assert [row["upper"] for row in rows] == expected["upper"].tolist()
    assert "Verdict" in run("summary", saved[0]).stdout
    assert table("summary", saved[1], "--var_names", "phi").index.tolist() == ["phi"]


def test_compare_ranks_files_and_keeps_their_names_as_text(saved):
    assert table("compare", *saved).index.tolist() == ["negative_binomial", "poisson"]
    formula = shutil.copy(saved[0], saved[0].with_name("=1+1.nc"))
    assert table("compare", formula, f"<script>={saved[1]}").index.tolist() == ["<script>", "'=1+1"]
    rows = json.loads(run("compare", formula, saved[1], "--format", "json").stdout)
    assert rows[1]["model"] == "=1+1"
    assert "same name" in run("compare", saved[0], saved[0], status=2).stderr


def test_a_file_can_be_saved_without_row_variables_or_checks(counts, saved, tmp_path):
    small, fitting = tmp_path / "small.nc", ["sample", "poisson_regression", counts, *SHORT]
    run(*fitting, "--save", small, "--no-row-variables", "--refits", 0)
    assert small.stat().st_size < saved[0].stat().st_size / 5
    assert table("compare", small, saved[0])["elpd_diff"].tolist() == [0, 0]
    run("summary", small, "--stan-csv", tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a_1.csv", comment="#").columns[-1] == "beta.2"
    run(*fitting, "--save", small, "--no-checks")
    assert "--no-checks" in run("compare", small, saved[0], status=1).stderr


def test_stan_csv_passes_over_a_small_variable_that_no_file_holds(saved, tmp_path):
    loaded = ss.load(saved[0])
    variables = loaded.record.variables
    by_group = dataclasses.replace(variables, shapes=variables.shapes | {"log_lik": (40,)})
    record = dataclasses.replace(loaded.record, variables=by_group)
    path = dataclasses.replace(loaded, record=record).save(tmp_path / "grouped.nc")
    run("summary", path, "--stan-csv", tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a_1.csv", comment="#").columns[-1] == "beta.2"


def test_report_goes_beside_the_result(saved):
    assert run("report", saved[0]).stdout == ""
    assert "beta[2]" in saved[0].with_suffix(".html").read_text(encoding="utf-8")
    assert "would replace" in run("report", saved[0], saved[0], status=2).stderr


def test_an_output_never_replaces_a_file_of_another_kind(counts, saved):
    before = [path.read_bytes() for path in (counts, *saved)]
    fitting = ["sample", "poisson_regression", counts]
    for arguments in (
        ["report", *saved],
        [*fitting, "--report", saved[0]],
        [*fitting, "--save", counts],
        ["demo", "--write-data", saved[0]],
    ):
        assert "would replace" in run(*arguments, status=2).stderr
    both = counts.with_name("both")
    assert "its own file" in run(*fitting, "--save", both, "--report", both, status=2).stderr
    assert [path.read_bytes() for path in (counts, *saved)] == before


def test_stan_csv_leaves_no_chain_of_an_earlier_run(saved, tmp_path):
    run("summary", saved[1], "--stan-csv", tmp_path / "a.csv")
    for name in ("a_3.csv", "a_4.csv", "a_2024_1.csv"):
        shutil.copy(tmp_path / "a_1.csv", tmp_path / name)
    run("summary", saved[0], "--stan-csv", tmp_path / "a.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a_1.csv", "a_2.csv", "a_2024_1.csv"]


def test_the_table_is_printed_even_if_a_file_cannot_be_written(saved, tmp_path):
    (tmp_path / "a_2.csv").symlink_to(tmp_path / "absent" / "a_2.csv")
    result = run("summary", saved[0], "--stan-csv", tmp_path / "a.csv", status=1)
    assert "beta[2]" in result.stdout
    assert "could not be written" in result.stderr


def test_adjust_reads_rstans_files_and_writes_stan_csv(tmp_path):
    inputs = [shutil.copy(RSTAN / f"rstan_{chain}.csv", tmp_path) for chain in (1, 2)]
    arguments = ["adjust", "normal_regression", RSTAN / "regression.data.R", *inputs, "--seed", 1]
    found = table(*arguments, "--stan-csv", tmp_path / "adjusted.csv")
    written = pd.concat(pd.read_csv(tmp_path / f"adjusted_{chain}.csv", comment="#") for chain in (1, 2))
    assert written.shape == (400, 10)
    assert_allclose(written[["beta.1", "beta.2", "sigma"]].std(), found["sd_adjusted"], rtol=0.002)
    assert found.loc["beta[2]", "ratio"] > 1.2  # the errors' spread grows with the covariate

    run(*arguments, "--stan-csv", tmp_path / "adjusted.csv", "--var-names", "y_rep")
    assert pd.read_csv(tmp_path / "adjusted_1.csv", comment="#").columns[-1] == "y_rep.60"
    assert "could replace" in run(*arguments, "--stan-csv", tmp_path / "rstan.csv", status=2).stderr


def test_temper_takes_a_number_or_a_rule(counts):
    plain = table("temper", "poisson_regression", counts, "--eta", 1, *SHORT)
    quarter = table("temper", "poisson_regression", counts, "--eta", 0.25, *SHORT)
    assert_allclose(quarter["sd"] / plain["sd"], 2, rtol=0.12)
    for target in ("beta[2]", "beta[2]=-3"):
        matched = table(
            "temper", "poisson_regression", counts, "--eta", "direction", "--target", target, *SHORT
        )
        assert matched.loc["beta[2]", "ratio"] == pytest.approx(1, abs=0.1)


def test_a_bare_table_comes_with_the_learning_rate(counts):
    result = run("temper", "poisson_regression", counts, "--eta", 0.25, *SHORT, "--format", "csv")
    assert "eta = 0.25\n" in result.stderr


def test_progress_and_the_samplers_own_files_can_be_asked_for(counts, tmp_path):
    assert run("optimize", "poisson_regression", counts, "--show-progress", "--inits", 0.5).stderr
    run("sample", "poisson_regression", counts, *SHORT, "--output-dir", tmp_path)
    assert len(list(tmp_path.glob("*.csv"))) == 2


def test_explain_shows_the_likelihood_or_the_derived_program(counts):
    assert "poisson_log_glm" in run("explain", "poisson_regression", counts).stdout
    assert "generated quantities {" in run("explain", "poisson_regression", counts, "--derived").stdout


def test_warnings_go_once_to_standard_error_and_leave_the_table_clean(counts):
    result = run("optimize", "poisson_regression", counts, "--cluster", "lopsided", "--format", "json")
    assert len(json.loads(result.stdout)) == 2
    warnings = [line for line in result.stderr.splitlines() if line.startswith("Warning: ")]
    assert len(warnings) == len(set(warnings)) > 0


def test_a_program_as_windows_saves_it_gives_the_same_table(tmp_path):
    clean = bundled.find("normal_regression")
    windows = tmp_path / "modèle 1.stan"
    windows.write_bytes(b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n"))
    tables = [table("optimize", path, RSTAN / "regression.data.R", "--seed", 1) for path in (clean, windows)]
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("sample absent.stan DATA", 1, "absent.stan"),
        ("sample poisson_regression absent.json", 1, "absent.json"),
        ("sample poisson_regression DATA --cluster village", 1, "village"),
        ("sample poisson_regression DATA --lags many", 1, "many"),
        ("sample poisson_regression DATA --chains 0", 1, "chains"),
        ("sample poisson_regression DATA --save absent/fit.nc", 2, "does not exist"),
        ("sample poisson_regression DATA --no-checks", 2, "need --save"),
        ("sample poisson_regression DATA --save fit.nc --no-checks --refits 2", 2, "only one"),
        ("optimize poisson_regression DATA --var-names gamma", 1, "gamma"),
        ("optimize poisson_regression DATA --likelihood a,b", 2, "line numbers"),
        ("adjust poisson_regression DATA DATA", 1, "not a Stan CSV"),
        ("temper poisson_regression DATA --eta -1", 1, "eta"),
        ("summary DATA", 1, "counts.json"),
    ],
)
def test_errors_exit_with_a_message_and_no_traceback(counts, arguments, status, message):
    result = run(*[counts if word == "DATA" else word for word in arguments.split()], status=status)
    assert result.stdout == ""
    assert message in result.stderr
    assert "fault in sandwich-stan" not in result.stderr


def test_a_termination_signal_ends_the_chains(counts):
    def chains():
        found = []
        for child in psutil.Process(process.pid).children():
            with contextlib.suppress(psutil.Error):
                found += [child] * ("method=sample" in child.cmdline())
        return found

    command = [COMMAND, "sample", "poisson_regression", counts, "--iter-warmup", "100000000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not chains():
            time.sleep(0.05)
        children = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGTERM)
        assert process.communicate()[1].endswith("Interrupted.\n")
    assert process.returncode == 130
    assert not any(child.is_running() for child in children)
