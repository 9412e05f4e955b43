"""Replaces this process with the `halay` program that is installed with the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these signals, and the program would inherit that setting.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / "halay", ["halay", *sys.argv[1:]])


if __name__ == "__main__":
    main()
