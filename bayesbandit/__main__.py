"""`python -m bayesbandit` is the `bayesbandit` command."""

import sys

from bayesbandit.presentation.cli import main

sys.exit(main())
