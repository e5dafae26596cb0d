"""The time of `import toolwire`, and of `toolwire parse` on a small file as a whole process.

python -m benchmarks.startup
"""

import compileall
import resource
import subprocess
import sys
from pathlib import Path

import toolwire

EXAMPLES = Path(__file__).parent.parent / "examples"
PARSE = ["-m", "toolwire", "parse", EXAMPLES / "reply.txt", "--format", "glm47"]
PARSE += ["--tools", EXAMPLES / "tools.json"]


def milliseconds(*arguments):
    """The least CPU time of 20 runs."""
    times = []
    for _ in range(20):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return 1000 * min(times)


if __name__ == "__main__":
    compileall.compile_dir(Path(toolwire.__file__).parent, quiet=1)  # as installing it would
    python = milliseconds("-c", "pass")
    print(f"python alone: {python:.0f} ms")
    for code in ("import toolwire", "from toolwire import parse"):
        print(f"{code}: {milliseconds('-c', code) - python:.0f} ms more")
    print(f"toolwire parse: {milliseconds(*PARSE):.0f} ms in all")
