"""The server process, `python -m lookalike_api HOST PORT [ROOT...]`. `lookalike serve` validates the arguments."""

import os
import signal
import sys
import traceback

from lookalike_core.errors import LookalikeError
from lookalike_core.paths import escape_control_characters


def main() -> int:
    host, port, *root_locations = sys.argv[1:]
    # Each query is encoded on one thread. OpenMP's threads would spin against the other requests and the workers.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # On SIGINT or SIGTERM, uvicorn finishes its requests and then raises the signal again.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from lookalike_api.server import run_server

        run_server(host, int(port), root_locations)
    except KeyboardInterrupt:
        pass
    except LookalikeError as error:
        print(f"Error: {escape_control_characters(str(error))}", file=sys.stderr)
        return 1
    except Exception:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    # A normal exit would wait for the threads of a duplicate scan, which would restart the closed embedded servers.
    os._exit(main())
