"""The host's convention for `pointmda run`: python tools/main.py --cfg FILE [key=value ...]."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # this checkout, installed or not
    from pointmda_plugin.cli import main

    sys.exit(main(["run", *sys.argv[1:]]))
