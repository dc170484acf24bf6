import sys
from pathlib import Path

from gistbench.cli.main import main

if __name__ == "__main__":
    # `python -m` searches the working directory first, where a user's analysis.py would hide our package.
    if Path(sys.path[0]) == Path.cwd():
        sys.path.append(sys.path.pop(0))
    sys.exit(main())
