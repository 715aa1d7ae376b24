"""The entry point of `python -m bayes_tasks`, which runs the `bayes-tasks` command."""

import sys

from bayes_tasks.cli import main

if __name__ == "__main__":
    sys.exit(main())
