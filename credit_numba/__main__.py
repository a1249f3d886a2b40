import sys

from credit_numba.cli import main

sys.exit(main())
