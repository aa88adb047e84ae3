"""The files that commands write, checked before any work is done."""

import os
from pathlib import Path
from typing import Any

import click


class OutputFile(click.Path):
    """A file to write. A mistake in its folder is caught now, not after an hour of sampling.

    It replaces only a file of its own `kind`, which starts with `signature`. So a slip in the order of the
    arguments cannot cost a program, its data or a saved fit.
    """

    def __init__(self, kind: str = "file", signature: bytes = b"") -> None:
        super().__init__(dir_okay=False, path_type=Path)
        self.kind, self.signature = kind, signature

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = Path(value).expanduser()
        folder = path.absolute().parent
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            self.fail(f"The folder {folder} does not exist, or cannot be written to.", param, ctx)
        super().convert(path, param, ctx)
        if path.is_file():
            with path.open("rb") as file:
                if not self.signature.startswith(file.read(len(self.signature))):
                    self.fail(
                        f"That would replace {value}, which is not a {self.kind}. Choose another name.",
                        param,
                        ctx,
                    )
        return path


RESULT_FILE = OutputFile("saved result", b"\x89HDF")
REPORT_FILE = OutputFile("report", b"<!DOCTYPE html>")
DATA_FILE = OutputFile("JSON file", b"{")
