"""Initializes a worker's main process and its children, under each of billiard's start methods.

Under `fork` (Linux), the main process imports the stages once, and the children share those pages. Under `spawn`
(macOS), each child is a new interpreter that inherits only the environment and imports the stages itself.
"""

import gc
import logging
import os
import signal
import stat
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import billiard
from celery.exceptions import SecurityWarning

from lookalike_services.broker import BROKER_ERRORS

STDERR_DESCRIPTOR = 2


def configure_logging() -> None:
    """Log to standard error. Repeated calls change nothing."""
    warnings.filterwarnings("ignore", category=SecurityWarning)  # It warns about pickle, but messages are JSON.
    handler = logging.StreamHandler()
    handler.addFilter(_remove_broker_traceback)
    logging.basicConfig(format="%(asctime)s %(levelname)s [%(process)d] %(message)s", handlers=[handler])
    for package in ("lookalike_workers", "lookalike_services"):
        logging.getLogger(package).setLevel(logging.INFO)


def initialize_main_process() -> None:
    """Set the children's environment. Neither OpenMP nor CUDA may be started before a fork."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")
    os.environ.update(C_FORCE_ROOT="1", PYTORCH_NVML_BASED_CUDA_CHECK="1")
    if billiard.get_start_method() == "fork":
        _import_stages()
    else:  # An embedded worker is stopped by SIGKILL, so the semaphore tracker would always warn of a leak.
        sys.warnoptions.append("ignore:semaphore_tracker")


def initialize_child() -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # The decode timeout terminates the process with this signal.
    if billiard.get_start_method() == "fork":
        _close_inherited_sockets()
    else:
        _import_stages()  # Before the first claim, since the import can take longer than a lease.


def _import_stages() -> None:
    gc.disable()
    import_module("lookalike_workers.stages.registry")
    gc.freeze()  # The garbage collector then does not write to these pages, so forked children share them.
    gc.enable()


def _close_inherited_sockets() -> None:
    """Replace each inherited socket with the null device.

    While a child holds a socket that its parent has closed, the parent's event loop busy-waits on that socket. The
    descriptor stays allocated, because the inherited socket object may close it later.
    """
    with Path(os.devnull).open("rb") as null_device:
        for descriptor in (int(path.name) for path in Path("/dev/fd").iterdir()):
            with suppress(OSError):
                if descriptor > STDERR_DESCRIPTOR and stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                    os.dup2(null_device.fileno(), descriptor)


def _remove_broker_traceback(record: logging.LogRecord) -> bool:
    """Shorten Celery's record of a lost broker connection to one line."""
    if record.exc_info and isinstance(record.exc_info[1], BROKER_ERRORS) and not record.name.startswith("lookalike"):
        record.exc_info = None
    return True
