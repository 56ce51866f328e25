"""What `make demo` runs: mypy rejects a planted mistake in digits.py, accepts the real file, and then it trains."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = ROOT / "examples" / "digits.py"
RIGHT, WRONG = "nn.Linear(128, 10)", "nn.Linear(182, 10)"


def check(path: Path) -> bool:
    """Print mypy's report on a file, and say whether it passed."""
    mypy = subprocess.run([sys.executable, "-m", "mypy", path], cwd=ROOT, stdout=subprocess.PIPE, text=True)
    print(*(f"   {line[max(line.find(path.name), 0) :]}" for line in mypy.stdout.splitlines()), sep="\n")
    return mypy.returncode == 0


def main() -> None:
    print(f"1. mypy on a copy of {EXAMPLE.name} with {WRONG} in place of {RIGHT}:", flush=True)
    with TemporaryDirectory() as folder:
        copy = Path(folder, EXAMPLE.name)
        copy.write_text(EXAMPLE.read_text("utf-8").replace(RIGHT, WRONG), "utf-8")
        if check(copy):
            raise SystemExit("mypy missed the mistake")
    print("\n2. mypy on the real file:", flush=True)
    if not check(EXAMPLE):
        raise SystemExit("mypy rejected the real file")
    print("\n3. Training it, with each step compiled by st.jit:", flush=True)
    raise SystemExit(subprocess.run([sys.executable, EXAMPLE]).returncode)


if __name__ == "__main__":
    main()
