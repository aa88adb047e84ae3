import subprocess
from pathlib import Path

import cmdstanpy
import numpy as np
import pytest
import stanio
from arviz_base import from_dict
from numpy.testing import assert_allclose, assert_array_equal

from sandwich_stan.engine.data import stan_json
from sandwich_stan.engine.draws import Draws, read_draws, write_csv
from sandwich_stan.errors import DrawsError

FILES = Path(__file__).parent / "files"  # RStan 2.32 wrote these, for normal_regression and regression.data.R


@pytest.fixture
def cmdstan(built, values, tmp_path):
    """Run CmdStan from its command line, as CmdStanR and CmdStanPy 1 do. They keep its CSV as it is."""
    (tmp_path / "data.json").write_bytes(stan_json(values))

    def run(method, name="out.csv", figures=18, seed=3):
        rest = f"data file=data.json random seed={seed} output file={name} sig_figs={figures}"
        subprocess.run(
            [built.executable, *method.split(), *rest.split()], cwd=tmp_path, capture_output=True, check=True
        )
        return tmp_path / name

    return run


SAMPLE = "sample num_warmup=101 num_samples=50"


@pytest.mark.parametrize(
    ("settings", "count"),
    [("", 50), ("save_warmup=true", 50), ("thin=3", 17), ("save_warmup=true thin=3", 17)],
)
def test_exactly_the_draws_after_adaptation_are_read(cmdstan, settings, count):
    path = cmdstan(f"{SAMPLE} {settings}", figures=6)
    after = np.loadtxt(path.read_text().partition("Adaptation terminated")[2].splitlines(), delimiter=",")
    draws = read_draws(path, ["mu", "t"])
    assert draws.variables.keys() == {"mu", "t.1", "t.2"}
    assert draws.variables["t.2"].shape == (1, count, 2, 2)
    assert_array_equal(draws.variables["mu"][0], after[:, 7])
    assert (draws.seed, draws.significant_figures) == (3, 6)


def test_a_cmdstanpy_fit_its_files_and_its_folder_agree(built, values, tmp_path):
    (tmp_path / "data.json").write_bytes(stan_json(values))
    model = cmdstanpy.CmdStanModel(exe_file=built.executable)
    fit = model.sample(
        tmp_path / "data.json",
        chains=2,
        iter_sampling=20,
        save_warmup=True,
        output_dir=tmp_path,
        show_progress=False,
    )
    for source in (fit, fit.csv_files, tmp_path, tmp_path.glob("*.csv")):
        draws = read_draws(source)
        assert_array_equal(draws.variables["cube_out"].reshape(40, 2, 2, 3), fit.stan_variable("cube_out"))
        assert_array_equal(draws.variables["c"].reshape(40, 2, 2) @ [1, 1j], fit.stan_variable("c"))
        assert_array_equal(draws.sample_stats["lp__"], fit.method_variables()["lp__"][-20:].T)
    with pytest.raises(DrawsError, match="the result of optimization"):
        read_draws(model.optimize(tmp_path / "data.json", seed=1, jacobian=True))


def test_rstans_files_give_rstans_own_means():
    draws = read_draws(
        [FILES / "rstan_1.csv", FILES / "rstan_2.csv"], {"beta": (2,), "sigma": (), "empty": (0, 2)}
    )
    assert draws.variables["beta"].shape == (2, 200, 2)
    assert draws.variables["empty"].shape == (2, 200, 0, 2)
    assert_allclose(draws.variables["beta"].mean(axis=(0, 1)), [1.008306, 2.055223], atol=2e-6)
    assert (draws.seed, draws.significant_figures) == (None, 6)  # its random numbers are not CmdStan's


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("optimize jacobian=true", "the result of optimization"),
        ("variational", "a variational approximation"),
        ("pathfinder num_paths=1 num_draws=5", "Pathfinder"),
        ("sample num_samples=5 algorithm=fixed_param", "fixed_param"),
        ("sample num_samples=0", "no draws"),
    ],
)
def test_other_methods_are_refused_by_name(cmdstan, method, message):
    with pytest.raises(DrawsError, match=message):
        read_draws(cmdstan(method))


@pytest.mark.parametrize(
    ("name", "message"), [("rstan_vb.csv", "variational"), ("rstan_optimize.csv", "optimization")]
)
def test_rstans_other_methods_are_refused_by_name(name, message):
    with pytest.raises(DrawsError, match=message):
        read_draws(FILES / name)


def test_a_file_cut_anywhere_before_its_last_draw_ends_is_refused(cmdstan, tmp_path):
    whole = cmdstan(SAMPLE).read_bytes()
    end = whole.index(b"\n#", whole.rindex(b","))
    for length in [
        *np.random.default_rng(1).integers(100, end, 100),
        end - 1,
        whole.rindex(b"\n", 0, end) + 1,
    ]:
        (tmp_path / "cut.csv").write_bytes(whole[:length])
        with pytest.raises(DrawsError, match="unfinished"):
            read_draws(tmp_path / "cut.csv")


def test_a_byte_order_mark_and_windows_line_ends_change_nothing(cmdstan, tmp_path):
    clean = cmdstan(SAMPLE)
    (tmp_path / "é 1.csv").write_bytes(b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n"))
    assert_array_equal(
        read_draws(tmp_path / "é 1.csv").variables["draw"], read_draws(clean).variables["draw"]
    )


def test_files_that_are_not_one_fit_are_refused(cmdstan, tmp_path):
    first = cmdstan(SAMPLE)
    (tmp_path / "table.csv").write_text("x,y\n1,2\n")
    (tmp_path / "copy.csv").write_bytes(first.read_bytes())
    (tmp_path / "twice.csv").write_bytes(first.read_bytes() * 2)
    (tmp_path / "long.csv").write_text(first.read_text().replace("samples = 50", "samples = 10000000"))
    for source, message in [
        (tmp_path / "long.csv", "the limit is 200,000,000"),
        ([first, cmdstan("sample num_samples=9", "short.csv")], "9 draws"),
        ([first, tmp_path / "copy.csv"], "same draws"),
        (tmp_path / "twice.csv", "was changed"),
        (tmp_path / "table.csv", "not a Stan CSV"),
        (tmp_path / "absent.csv", "No such file"),
        ([], "Found no"),
        ({"mu": [1]}, "is a dict"),
    ]:
        with pytest.raises(DrawsError, match=message):
            read_draws(source)
    assert read_draws([first, cmdstan(SAMPLE, "seed.csv", seed=4)]).seed is None


@pytest.mark.parametrize(
    ("shapes", "message"), [({"tau": ()}, "lack.*tau"), ({"beta": (3,)}, r"\(2,\).*\(3,\)")]
)
def test_draws_of_another_program_are_refused(shapes, message):
    with pytest.raises(DrawsError, match=message):
        read_draws(FILES / "rstan_1.csv", shapes)


def test_a_tree_is_read_by_its_dimensions_names():
    beta = np.arange(24.0).reshape(2, 4, 3)
    tree = from_dict({"posterior": {"beta": beta}, "sample_stats": {"lp": beta[..., 0]}})
    tree["posterior"] = tree.posterior.to_dataset().transpose("beta_dim_0", "draw", "chain")
    draws = read_draws(tree, ["beta"])
    assert_array_equal(draws.variables["beta"], beta)
    assert_array_equal(draws.sample_stats["lp__"], beta[..., 0])
    with pytest.raises(DrawsError, match="posterior"):
        read_draws(from_dict({"prior": {"beta": beta}}))


def test_written_draws_are_stan_csv_and_are_not_adjusted_twice(tmp_path):
    variables = {"B": np.random.default_rng(1).normal(size=(2, 5, 2, 3)), "x": np.full((2, 5), np.inf)}
    paths = [tmp_path / "a_1.csv", tmp_path / "a_2.csv"]
    for chain, path in enumerate(paths):
        write_csv(Draws(variables, {}), chain, path, model="a\n=1+1")
    header, table = stanio.read_csv([str(path) for path in paths])
    for name, variable in stanio.parse_header(header).items():
        assert_array_equal(variable.extract_reshape(table), variables.get(name, np.zeros((2, 5))))
    assert "=1+1" not in paths[0].read_text()
    with pytest.raises(DrawsError, match="adjusted or tempered already"):
        read_draws(paths)
