"""Makes the checkout's own virtual environment, and brings it up to date when pyproject.toml changes."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def environment(extras: str = "") -> Path:
    """The Python of an environment that has the project installed, with these extras."""
    if sys.version_info < (3, 11):  # noqa: UP036 - this runs before any installer can say so
        sys.exit(f"error: onnxtrt-debug needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    home = Path(os.environ.get("ONNXTRT_DEBUG_VENV") or ROOT / ".venv")
    python = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()
    stamp = home / f"installed[{extras}]"
    if python.exists() and stamp.exists() and stamp.read_text() == wanted:
        return python
    print(f"Setting up {home}; this takes about a minute, once.", file=sys.stderr)
    steps = [] if python.exists() else [[sys.executable, "-m", "venv", str(home)]]
    install = [str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable"]
    for step in (*steps, [*install, f"{ROOT}[{extras}]" if extras else str(ROOT)]):
        done = subprocess.run(step, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
        if done.returncode:
            sys.exit(f"{done.stdout}\nerror: the set-up failed at '{' '.join(step)}'. Remove {home} and try again.")
    stamp.write_text(wanted)
    return python


def become(python: Path, *arguments: str) -> None:
    if os.name == "nt":
        sys.exit(subprocess.call([python, *arguments]))
    os.execv(python, [str(python), *arguments])
