"""Runs the command line as `python -m bwsurvey_analyze`."""

import sys

from .cli import main

sys.exit(main())
