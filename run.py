"""Runs ctxfold from this folder on a machine that has only Python 3.11 or later.

    python run.py demo      any ctxfold command
    python run.py test      the linters and the tests; further arguments go to pytest
    python run.py test --quick      the same without the tests that start real hosts

The first use makes `.venv` here and installs what is needed into it.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
TOOLS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
CHECKS = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])


def run(tool, *arguments, folder=ROOT):
    if status := subprocess.run([TOOLS / tool, *arguments], cwd=folder).returncode:
        sys.exit(status)


def install(extra):
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()
    stamp = ENVIRONMENT / f"installed-{extra}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing ctxfold[{extra}] into {ENVIRONMENT} ...", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True)
    run("python", "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]")
    stamp.write_text(wanted)


def main(command="--help", *arguments):
    if command != "test":
        install({"bench": "bench", "wrap": "proxy", "proxy": "proxy"}.get(command, "dsh"))
        if os.name != "nt":  # so that Ctrl-C and other signals reach the command alone
            os.execv(
                TOOLS / "python", [TOOLS / "python", "-P", "-m", "ctxfold", command, *arguments]
            )
        run("python", "-P", "-m", "ctxfold", command, *arguments, folder=None)
        return
    install("dev")
    for check in CHECKS:
        run(*check)
    if "--quick" in arguments:
        arguments = ("-m", "not slow", *(word for word in arguments if word != "--quick"))
    run("python", "-m", "pytest", "-q", "-rs", "-n", "auto", "--maxprocesses=4", *arguments)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("ctxfold needs Python 3.11 or later.")
    main(*sys.argv[1:])
