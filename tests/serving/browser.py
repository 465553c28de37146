"""A headless Chromium for any user: the machine's own, Debian's unpacked into the cache, or else Playwright's."""

import os
import shutil
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from playwright.sync_api import sync_playwright

from admin.local import programs
from admin.local.system import run

PROGRAMS = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"


@contextmanager
def chromium():
    program, environment = _find()
    with ExitStack() as stack:
        with patch.dict(os.environ, environment):  # Playwright's own driver may lack a library too
            playwright = stack.enter_context(sync_playwright())
        yield stack.enter_context(playwright.chromium.launch(executable_path=program))


def _find():
    """The program, or None for Playwright's own, and what it needs in its environment."""
    if program := next(filter(None, map(shutil.which, PROGRAMS)), None):
        return program, {}
    if Path("/etc/debian_version").exists() and "ID=debian" in Path("/etc/os-release").read_text().split():
        root = programs._cached("chromium", _unpack_debians)
        libraries = [
            path for pattern in ("*-linux-gnu", "*-linux-gnu/pulseaudio") for path in root.glob(f"**/{pattern}")
        ]
        found_there = {"LD_LIBRARY_PATH": ":".join(map(str, libraries)), "FONTCONFIG_FILE": str(root / "fonts.conf")}
        return root / "usr/lib/chromium/chromium-headless-shell", found_there
    run(
        "fetch Chromium; install it and put it on the PATH", [sys.executable, "-m", "playwright", "install", "chromium"]
    )
    return None, {}


def _unpack_debians(root):
    """The packages that the machine lacks. With its state in a folder of ours, apt needs no rights."""
    with tempfile.TemporaryDirectory() as work:
        for folder in "lists/partial", "archives/partial":
            Path(work, folder).mkdir(parents=True)
        settings = [f"Dir::State::Lists={work}/lists", f"Dir::Cache={work}", "Debug::NoLocking=true"]
        apt = ["apt-get", "--yes", *(f"--option={setting}" for setting in settings)]
        purpose = "fetch Chromium; install it and put it on the PATH"
        run(purpose, [*apt, "update"])
        wanted = ["--reinstall", "chromium-common", "chromium-headless-shell", "fonts-liberation", "libatomic1"]
        run(purpose, [*apt, "install", "--download-only", "--no-install-recommends", *wanted])
        for package in Path(work).glob("archives/*.deb"):
            run(purpose, ["dpkg", "--extract", package, root])
    folders = "".join(f"<dir>{folder}</dir>" for folder in ("/usr/share/fonts", root / "usr/share/fonts"))
    (root / "fonts.conf").write_text(f"<fontconfig>{folders}</fontconfig>")


if __name__ == "__main__":
    with chromium() as started:
        print(f"Chromium {started.version}")
