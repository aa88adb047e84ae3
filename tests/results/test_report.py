import base64
import dataclasses
import html
import io
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import pytest

import sandwich_stan as ss
from sandwich_stan.errors import ProgramError, StorageError

SCRIPT = "<script>alert(1)</script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.pieces = set()
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data
        self.pieces.add(data)


def test_each_result_gives_one_page_that_needs_nothing_else(result, tmp_path):
    page = Page(result.report(tmp_path / "report.html"))
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"] and not plt.get_fignums()
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    images = [address.partition(",")[2] for address in page.addresses if address.startswith("data:image/png")]
    assert len(images) == {"adjusted": 5, "tempered": 3, "bootstrap": 2}[result.draws.kind]
    assert all(plt.imread(io.BytesIO(base64.b64decode(image))).std() > 0 for image in images)

    parts = [
        result.verdict,
        "Intervals",
        "Warnings",
        "What was assumed",
        "CmdStan",
        "Seed4",
        result.methods(),
    ]
    places = [page.text.index(part) for part in parts]
    assert places == sorted(places)


def test_labels_file_names_and_source_stay_text(fit, tmp_path):
    source = f"// </pre>{SCRIPT} {{{{ 1 + 1 }}}} é"
    record = dataclasses.replace(fit.record, program=f"</title>{SCRIPT}.stan", source=source)
    page = Page(
        dataclasses.replace(fit, record=record, warnings=(f"{SCRIPT}!",)).report(tmp_path / "report.html")
    )
    assert "script" not in page.tags
    for text in (record.program, source, f"{SCRIPT}!"):
        assert text in page.text
    assert {SCRIPT, "=1+1"} <= page.pieces


def test_a_check_that_is_refused_is_explained_in_the_report_and_in_a_saved_file(fit, tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise ProgramError("Add y_rep.")

    monkeypatch.setattr("sandwich_stan.workflow.checks.predictions.check_predictions", refuse)
    loaded = ss.load(dataclasses.replace(fit).save(tmp_path / "fit.nc"))
    with pytest.raises(ProgramError, match="Add y_rep"):
        loaded.check_predictions()
    assert "This check could not be made. Add y_rep." in Page(loaded.report(tmp_path / "report.html")).text


def test_a_report_tries_a_refused_check_once(fit, tmp_path, monkeypatch):
    calls = []

    def refuse(*arguments, **options):
        calls.append(arguments)
        raise ProgramError("Add y_rep.")

    monkeypatch.setattr("sandwich_stan.workflow.checks.predictions.check_predictions", refuse)
    dataclasses.replace(fit).report(tmp_path / "report.html")
    assert len(calls) == 1


def test_a_notebook_shows_a_checks_verdict_once_and_apart_from_its_remarks(fit):
    diagnosis = fit.diagnose()
    page = html.unescape(diagnosis._repr_html_())
    assert page.count("Verdict") == 1 and f"</strong> {diagnosis.verdict}</p>" in page
    assert f"<p>{diagnosis.remarks()[0]}</p>" in page


def test_a_failed_check_is_in_the_leading_verdict(fit, tmp_path, monkeypatch):
    skewed = dataclasses.replace(fit.diagnose(), near_normal=False)
    monkeypatch.setitem(fit._answers, "diagnose", skewed)
    text = Page(fit.report(tmp_path / "report.html")).text
    assert f"{fit.verdict} The posterior is not near the normal" in text


def test_methods_paragraph_follows_the_route(fit, multilevel):
    assert "2 chains of 130 draws" in fit.methods() and "50 clusters by clinic" in fit.methods()
    assert "Fisher's identity" in multilevel.methods() and "model-based" in multilevel.methods()
    assert "Fisher's identity" not in fit.methods()


def test_a_missing_folder_is_refused(fit, tmp_path):
    with pytest.raises(StorageError, match="folder exists"):
        fit.report(tmp_path / "absent" / "report.html")
