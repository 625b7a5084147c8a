"""`python -m lookalike_workers [--temporary]` runs a worker with the settings in the environment."""

import sys

from lookalike_core.settings import load_settings
from lookalike_workers.worker import run_worker

sys.exit(run_worker(load_settings(), temporary="--temporary" in sys.argv))
