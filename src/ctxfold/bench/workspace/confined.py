"""A script: runs the Python on standard input, keeping it to the current folder.

An audit hook stops a model that wanders. It does not stop code that sets out to escape: native
libraries are not audited, and the hook lives in the process that it guards.
"""

import os
import sys
import sysconfig
import traceback
from pathlib import Path
from typing import Any

FORBIDDEN = (
    "ctypes.dlsym",
    "os.exec",
    "os.fork",
    "os.kill",
    "os.link",
    "os.posix_spawn",
    "os.spawn",
    "os.startfile",
    "os.symlink",
    "os.system",
    "socket.bind",
    "socket.connect",
    "socket.get",
    "socket.send",
    "subprocess.",
    "winreg.",
    "_winapi.",
)
READS = {"os.listdir", "os.scandir"}
# Each event that changes the disk, and how many of its first arguments are paths.
WRITES = {
    "os.chdir": 1,
    "os.chmod": 1,
    "os.chown": 1,
    "os.mkdir": 1,
    "os.remove": 1,
    "os.rename": 2,
    "os.rmdir": 1,
    "os.truncate": 1,
    "os.utime": 1,
    "shutil.rmtree": 1,
    "sqlite3.connect": 1,
}
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def confine(workspace: Path) -> None:
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    readable = [workspace, *(Path(folder).resolve() for folder in libraries)]
    if os.name == "nt":
        readable.append(Path(sys.base_prefix, "DLLs"))

    def require_inside(path: Any, folders: list[Path]) -> None:
        if path is None or isinstance(path, int) or path == os.devnull:
            return
        resolved = Path(os.fsdecode(path).removeprefix("file:")).resolve()
        if not any(resolved.is_relative_to(folder) for folder in folders):
            raise PermissionError(f"{path} is outside the workspace")

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        if event.startswith(FORBIDDEN):
            raise PermissionError(f"{event} is not allowed: no processes, network or links")
        if event == "open":
            require_inside(arguments[0], [workspace] if arguments[2] & WRITE_FLAGS else readable)
        elif event in READS:
            require_inside(arguments[0], readable)
        for path in arguments[: WRITES.get(event, 0)]:
            require_inside(path, [workspace])

    sys.addaudithook(check)


def main() -> None:
    code, workspace = sys.stdin.read(), Path.cwd().resolve()
    sys.path.insert(0, str(workspace))
    confine(workspace)
    try:
        exec(compile(code, "<code>", "exec"), {"__name__": "__main__"})
    except Exception as error:
        frames = error.__traceback__
        traceback.print_exception(type(error), error, frames.tb_next if frames else None)
        sys.exit(1)


if __name__ == "__main__":
    main()
