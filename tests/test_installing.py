"""The package works from what is shipped, with no checkout in sight."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_demo_runs_from_a_wheel(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")  # built from the source archive, which is thus tested too
    site = tmp_path / "site packages"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    shipped = {path.name for path in (site / "sandwich_stan" / "stan_models").iterdir()}
    assert shipped == {path.name for path in (ROOT / "stan_models").iterdir()}

    script = "import sandwich_stan.cli as cli; print(cli.__file__); cli.main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "demo", "--report", "demo.html"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(site))
    assert "2.6 to 3.7 times the ordinary ones" in done.stdout
    assert "Deb and Trivedi" in done.stdout
    assert "beta[8]" in (tmp_path / "demo.html").read_text(encoding="utf-8")
