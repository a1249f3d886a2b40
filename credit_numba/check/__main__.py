"""The process that `credit check` starts for each seed."""

import json
import sys
from pathlib import Path

from credit_numba.check.program import replay_input, run_program
from credit_numba.sim.options import Options

journal, typed, options, *command = sys.argv[1:]
replay_input(Path(typed))
sys.exit(run_program(command, Options(**json.loads(options)), Path(journal)))
