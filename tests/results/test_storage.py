import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import arviz_stats
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sandwich_stan as ss
from sandwich_stan.errors import OptionError, StorageError
from sandwich_stan.results import storage
from sandwich_stan.results.encoding import Encoder, decode, stored_form
from sandwich_stan.workflow.fitting.evaluator import ModelEvaluator

pytestmark = pytest.mark.filterwarnings("ignore::sandwich_stan.errors.SandwichWarning")

KEPT = Path(__file__).parent / "saved"


@pytest.fixture(scope="module")
def original(fit, tmp_path_factory):
    return fit.save(tmp_path_factory.mktemp("storage") / "fit é.nc")


@pytest.fixture
def saved(original, tmp_path):
    return Path(shutil.copy(original, tmp_path))


def test_each_kind_of_result_comes_back_the_same(result, tmp_path):
    loaded = ss.load(result.save(tmp_path / "result.nc"))
    assert type(loaded) is type(result) and str(loaded) == str(result)
    assert loaded.methods() == result.methods()
    pd.testing.assert_frame_equal(loaded.summary(prob=0.8), result.summary(prob=0.8), check_exact=True)
    xr.testing.assert_identical(loaded.to_arviz(), result.to_arviz())
    np.testing.assert_array_equal(loaded.design.unit_labels, result.design.unit_labels)
    for question in {"diagnose", "check_predictions"} & set(result.questions):
        assert str(getattr(loaded, question)()) == str(getattr(result, question)())


@pytest.mark.parametrize("most_read", [0, 10**9])
def test_a_loaded_fit_has_both_trees_and_its_estimate(fit, saved, monkeypatch, most_read):
    monkeypatch.setattr(storage, "_MOST_READ", most_read)
    loaded = ss.load(saved)
    xr.testing.assert_identical(loaded.to_arviz(adjusted=False), fit.to_arviz(adjusted=False))
    np.testing.assert_array_equal(loaded.stan_variable("y_rep"), fit.stan_variable("y_rep"))
    np.testing.assert_array_equal(loaded.transform, fit.transform)
    pd.testing.assert_frame_equal(loaded.estimate.covariance, fit.estimate.covariance)
    pd.testing.assert_frame_equal(loaded.estimate.summary(0.9, "sigma"), fit.estimate.summary(0.9, "sigma"))
    pd.testing.assert_series_equal(loaded.diagnose().influence, fit.diagnose().influence)
    assert {"<script>alert(1)</script>", "=1+1", "é0"} <= set(loaded.design.unit_labels)


def test_stock_arviz_opens_the_file(fit, saved):
    with xr.open_datatree(saved) as tree:
        for group in ("posterior", "posterior_predictive", "observed_data"):
            xr.testing.assert_identical(tree[group].to_dataset(), fit.to_arviz()[group].to_dataset())
        assert arviz_stats.loo(tree["unadjusted"]).elpd == arviz_stats.loo(fit.to_arviz(adjusted=False)).elpd


def test_loaded_results_are_compared_and_reported_without_starting_any_process(
    fit, tempered, saved, tmp_path
):
    tempered.save(tmp_path / "tempered.nc")
    script = f"""
import sys
import h5py, matplotlib.pyplot  # On import, these run uname and fc-list.
import sandwich_stan as ss

def forbid(event, arguments):
    if event in ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"):
        sys.exit(f"{{event}}: {{arguments}}")

sys.addaudithook(forbid)
fit, tempered = ss.load({saved.name!r}), ss.load("tempered.nc")
fit.report("report.html")
fit.to_arviz(adjusted=False).load()
print(ss.compare({{"fit": fit, "tempered": tempered}}).to_csv(), end="")
"""
    environment = os.environ | {"CMDSTAN": str(tmp_path / "absent")}
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout == ss.compare({"fit": fit, "tempered": tempered}).to_csv()
    assert "How wrong is the model?" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_what_needs_the_program_is_refused_with_the_remedy(saved, data):
    loaded = ss.load(saved)
    for ask in (
        lambda: loaded.check_predictions(new_data=data),
        lambda: loaded.estimate.summary(prob=0.123),
        lambda: loaded.stan_variable("log_lik"),
    ):
        with pytest.raises(StorageError, match="fit the model again"):
            ask()


def test_a_file_without_row_variables_is_small_and_keeps_all_else(fit, original, tmp_path):
    path = fit.save(tmp_path / "small.nc", row_variables=False)
    assert path.stat().st_size < original.stat().st_size / 4
    for loaded in (ss.load(path), ss.load(ss.load(path).save(tmp_path / "again.nc"))):
        assert str(loaded) == str(fit) and str(loaded.check_predictions()) == str(fit.check_predictions())
        assert ss.compare({"a": loaded}).equals(ss.compare({"a": fit}))
        tree, whole = loaded.to_arviz(adjusted=False), fit.to_arviz(adjusted=False)
        assert set(tree.children) == {"posterior", "observed_data", "sample_stats"}
        expected = whole.posterior.to_dataset().drop_dims("mu_dim_0")
        xr.testing.assert_identical(tree.posterior.to_dataset(), expected)
        with pytest.raises(StorageError, match=r"does not hold mu.*row_variables=False"):
            loaded.stan_variable("mu")


def test_a_result_notices_that_its_file_has_lost_the_row_variables(saved, monkeypatch):
    monkeypatch.setattr(storage, "_MOST_READ", 10_000)
    loaded = ss.load(saved)
    loaded.save(saved, row_variables=False)
    with pytest.raises(StorageError, match="now holds another result"):
        loaded.stan_variable("mu")


def test_a_save_without_checks_runs_none_and_says_so_later(fit, tmp_path, monkeypatch):
    monkeypatch.delattr(ModelEvaluator, "answer")
    loaded = ss.load(dataclasses.replace(fit).save(tmp_path / "quick.nc", checks=False))
    xr.testing.assert_identical(loaded.to_arviz(adjusted=False), fit.to_arviz(adjusted=False))
    for ask in (loaded.diagnose, loaded.check_predictions, lambda: ss.compare({"a": loaded})):
        with pytest.raises(StorageError, match="saved without its checks"):
            ask()


def test_refits_are_chosen_on_saving_and_never_ignored_on_loading(tmp_path):
    cluster = np.append(np.zeros(300, int), np.arange(1, 31))  # PSIS fails for the large one.
    y = np.random.default_rng(4).normal(size=330) + 0.3 * (cluster == 0)
    lopsided = ss.sample("normal_location", {"y": y}, cluster=cluster, chains=2, iter_sampling=300, seed=1)
    for refits, refitted in ((0, 0), (3, 1)):
        loaded = ss.load(lopsided.save(tmp_path / "fit.nc", row_variables=False, refits=refits))
        assert ss.compare({"a": loaded}).loc["a", "refitted"] == refitted
        assert any("Pareto k" in text for text in loaded.check_predictions().warnings) == (refits == 0)
        with pytest.raises(StorageError, match="refits is 5"):
            ss.compare({"a": loaded}, refits=5)
        with pytest.raises(StorageError, match="refits is 5"):
            loaded.check_predictions(refits=5)
        with pytest.raises(StorageError, match="refits is 5"):
            loaded.save(tmp_path / "fit.nc", refits=5)
    for options in ({"refits": -1}, {"refits": 1, "checks": False}):
        with pytest.raises(OptionError, match="refits is"):
            lopsided.save(tmp_path / "fit.nc", **options)


def test_a_loaded_fit_takes_refits_where_none_is_needed(tmp_path):
    y = np.random.default_rng(4).normal(size=100)
    even = ss.sample("normal_location", {"y": y}, chains=2, iter_sampling=300, seed=1)
    loaded = ss.load(even.save(tmp_path / "fit.nc"))
    assert ss.compare({"a": loaded}, refits=5).equals(ss.compare({"a": even}, refits=5))


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(28, "No space left on device"), StorageError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_save_that_fails_midway_leaves_the_old_file_whole(tempered, saved, monkeypatch, failure, raised):
    before, values = saved.read_bytes(), ModelEvaluator.values

    def failing(*arguments):
        yield next(values(*arguments))
        raise failure

    monkeypatch.setattr(ModelEvaluator, "values", failing)
    with pytest.raises(raised):
        tempered.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_loaded_fit_takes_default_options_that_are_spelt_out(saved):
    loaded = ss.load(saved)
    assert loaded.diagnose(0.95) is loaded.diagnose()
    assert loaded.check_predictions(None, replicates=None, adjusted=False) is loaded.check_predictions()


def test_saving_again_keeps_a_private_file_private(saved):
    saved.chmod(0o600)
    assert ss.load(saved).save(saved).stat().st_mode & 0o777 == 0o600


def test_a_full_disk_gives_an_error_and_no_crash(saved):
    before = saved.read_bytes()
    script = """
import os, resource, sys
import sandwich_stan as ss

loaded, size = ss.load(sys.argv[1]), os.path.getsize(sys.argv[1])
for room in (size * 98 // 100, size // 2, 50_000, 3000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    try:
        loaded.save(sys.argv[1])
    except ss.SandwichError as error:
        print(error)
"""
    run = subprocess.run([sys.executable, "-B", "-c", script, saved], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout.count("could not be written (File too large)") == 4
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_an_interrupt_while_hdf5_writes_gives_no_crash(saved):
    before = saved.read_bytes()
    script = """
import itertools, signal, sys, threading
import sandwich_stan as ss
from sandwich_stan.results.netcdf import _Stream

loaded, write = ss.load(sys.argv[1]), _Stream.write

def interrupting(stream, data):
    if next(countdown) == 0:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    return write(stream, data)

signal.signal(signal.SIGINT, signal.default_int_handler)
_Stream.write = interrupting
for writes in (1, 4, 12, 40):
    countdown = itertools.count(writes, -1)
    try:
        loaded.save(sys.argv[1])
    except KeyboardInterrupt:
        print("interrupted")
"""
    run = subprocess.run([sys.executable, "-c", script, saved], capture_output=True, text=True)
    assert (run.returncode, run.stderr, run.stdout) == (0, "", "interrupted\n" * 4)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_a_path_that_cannot_be_written_is_refused(fit, tmp_path):
    with pytest.raises(StorageError, match="folder exists"):
        fit.save(tmp_path / "absent" / "fit.nc")
    with pytest.raises(StorageError, match="is a folder"):
        fit.save(tmp_path)


def test_a_loaded_result_survives_saving_over_its_file_but_never_reads_anothers(
    fit, tempered, saved, monkeypatch
):
    monkeypatch.setattr(storage, "_MOST_READ", 0)
    loaded = ss.load(saved)
    loaded.save(saved)
    for again in (loaded, ss.load(saved)):
        np.testing.assert_array_equal(again.stan_variable("mu"), fit.stan_variable("mu"))
    tempered.save(saved)
    with pytest.raises(StorageError, match="now holds another result"):
        loaded.stan_variable("mu")
    saved.unlink()
    with pytest.raises(StorageError, match="can no longer be read"):
        loaded.stan_variable("mu")


def test_saving_holds_only_blocks_of_the_row_sized_variables(tmp_path):
    rng = np.random.default_rng(3)
    data = {"X": np.ones((1500, 1)), "y": rng.poisson(2, 1500)}
    wide = ss.sample("poisson_regression", data, chains=1, iter_sampling=2000, seed=1, show_progress=False)
    for question in wide.questions:
        wide.answer_or_refusal(question)
    tracemalloc.start()
    try:
        wide.save(tmp_path / "wide.nc")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2000 * 1500 * 8 / 3


@pytest.mark.parametrize("share", [0.0001, 0.3, 0.999])
def test_a_truncated_file_is_refused(saved, share):
    saved.write_bytes(saved.read_bytes()[: int(share * saved.stat().st_size)])
    with pytest.raises(StorageError, match="truncated or damaged"):
        ss.load(saved)


def test_a_changed_number_is_noticed(saved):
    with h5py.File(saved) as file:
        offset = file["sandwich_stan/array_0"].id.get_chunk_info(0).byte_offset
    content = bytearray(saved.read_bytes())
    content[offset + 9] ^= 1
    saved.write_bytes(content)
    with pytest.raises(StorageError, match="truncated or damaged"):
        ss.load(saved)


def test_foreign_files_are_refused(fit, tmp_path):
    fit.to_arviz().posterior.to_dataset()[["sigma"]].to_netcdf(tmp_path / "arviz.nc")
    (tmp_path / "text.nc").write_text("lp__,beta\n")
    for name, message in {
        "arviz.nc": "not written by save",
        "text.nc": "not a NetCDF",
        "none.nc": "No such",
    }.items():
        with pytest.raises(StorageError, match=message):
            ss.load(tmp_path / name)


def test_a_newer_format_is_refused(saved):
    with h5py.File(saved, "a") as file:
        file.attrs.update(sandwich_stan_format=storage.FORMAT_VERSION + 1, sandwich_stan_version="9.0")
    with pytest.raises(StorageError, match=r"format version 2, from sandwich-stan 9\.0.*Upgrade"):
        ss.load(saved)


def test_a_file_can_name_no_class_but_a_results_own(saved):
    with h5py.File(saved, "a") as file:
        del file["sandwich_stan/manifest"]
        manifest = {"class": "ModelEvaluator", "fields": {"job": None}}
        file["sandwich_stan/manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    with pytest.raises(StorageError, match=r"damaged.*ModelEvaluator"):
        ss.load(saved)


def test_encoding_keeps_types_shapes_and_labels():
    days = pd.date_range("2020-01-01", periods=2)
    labels = np.array(["a", 1, 2.5, None, days[0], True], dtype=object)
    arrays = [
        np.eye(3)[:2].T,
        np.array([True, False]),
        np.array(3),
        np.empty((0, 2)),
        days.to_numpy(),
        labels,
    ]
    index = pd.MultiIndex.from_arrays([["a", "b"], [1, 2]], names=["x", "y"])
    frame = pd.DataFrame({"text": ["=1", "é"], "flag": [True, False], "number": [np.nan, 1.0]}, index=index)
    plain = {("a", 1): [np.inf, None, (), {"float": "x"}]}

    encoder = Encoder()
    text = json.dumps(encoder.encode([arrays, frame, plain]), allow_nan=False)
    decoded = decode(json.loads(text), lambda number: stored_form(encoder.arrays[number]), None)
    for found, expected in zip(decoded[0], arrays, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    pd.testing.assert_frame_equal(decoded[1], frame)
    assert decoded[2] == plain


def test_a_file_of_format_1_still_loads(tmp_path):
    """`saved/make.py` wrote it. If this fails, keep reading that format: users have such files."""
    loaded = ss.load(KEPT / "format_1.nc")
    pd.testing.assert_frame_equal(
        loaded.summary(), pd.read_csv(KEPT / "format_1.csv", index_col="parameter"), rtol=1e-9
    )
    assert loaded.to_arviz(adjusted=False).log_likelihood["y"].values.shape == (2, 50, 40)
    assert list(ss.compare({"a": loaded, "b": loaded})["elpd_diff"]) == [0, 0]
    assert loaded.diagnose().verdict.split(".")[0] in loaded.report(tmp_path / "report.html").read_text(
        "utf-8"
    )
