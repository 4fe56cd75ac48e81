"""A script: runs the grader in the job file on the current folder, and writes its numbers back."""

import json
import math
import sys
from pathlib import Path
from typing import Any


def main(job_file: Path) -> None:
    job = json.loads(job_file.read_text("utf-8"))
    namespace: dict[str, Any] = {"__name__": "grader"}
    exec(job["grader"], namespace)
    returned = namespace["grade"](job["transcript"], str(Path.cwd()))
    checks = {
        str(name): float(value)
        for name, value in returned.items()
        if isinstance(value, int | float) and math.isfinite(value)
    }
    job_file.write_text(json.dumps({"checks": checks}), "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
