"""Open a report in headless Chromium, at a desktop's width and a phone's, and take screenshots.

    python tests/browser_check.py report.html FOLDER

It fails if the page scrolls sideways, holds a script, asks for another file or has a broken image.
It is not part of pytest, so that the tests need no browser.
"""

import html
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

WIDTHS = (1200, 390)
HEIGHT = 6000
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars"
)

# Chromium's window is never as narrow as a phone, so the report goes in a frame, which this page can measure.
FRAME = """<!DOCTYPE html><meta charset="utf-8"><body style="margin: 0">
<script>
function measure(frame) {{
  const page = frame.contentDocument;
  document.title = JSON.stringify({{
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    scripts: page.scripts.length,
    requests: frame.contentWindow.performance.getEntriesByType("resource").length,
    broken_images: [...page.images].filter(image => !image.naturalWidth).length,
    verdict_off_first_screen: +(page.getElementById("verdict").getBoundingClientRect().top > 400),
  }});
}}
</script>
<iframe style="border: 0" width="{width}" height="{height}" onload="measure(this)" srcdoc="{page}"></iframe>
"""


def measure(report: Path, width: int, screenshot: Path) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        frame = Path(folder, "frame.html")
        page = html.escape(report.read_text(encoding="utf-8"))
        frame.write_text(FRAME.format(width=width, height=HEIGHT, page=page), encoding="utf-8")
        command = ["chromium", *FLAGS.split(), f"--user-data-dir={folder}/profile"]
        command += ["--no-sandbox"] if os.geteuid() == 0 else []
        command += [
            f"--window-size={width},{HEIGHT}",
            f"--screenshot={screenshot}",
            "--dump-dom",
            frame.as_uri(),
        ]
        dom = subprocess.run(command, capture_output=True, check=True, encoding="utf-8", timeout=120).stdout
    return json.loads(dom.partition("<title>")[2].partition("</title>")[0])


def main(report: str, folder: str) -> int:
    Path(folder).mkdir(parents=True, exist_ok=True)
    faults = 0
    for width in WIDTHS:
        screenshot = Path(folder, f"report_{width}.png").resolve()
        found = measure(Path(report), width, screenshot)
        faults += any(found.values())
        print(f"{width} px: {found}, {screenshot}")
    return faults


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
