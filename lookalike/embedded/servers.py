"""The embedded services of one LOOKALIKE_HOME: the database, the broker, the workers and the encoder server."""

import hashlib
import os
import shutil
import socket
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lookalike.embedded import postgres, updates
from lookalike.embedded.installer import get_program_path
from lookalike.embedded.managed_service import PYTHON_MODULE_COMMAND, ManagedService, wait_for_shutdown
from lookalike.embedded.supervisor import PIN_FILE, POLL_SECONDS, ProcessSpec
from lookalike_core.errors import ServerUnavailable
from lookalike_core.settings import Settings

MIN_FREE_BYTES = 32 << 20  # Two of PostgreSQL's WAL segments.
HUGE_PAGES_TUNABLE = "glibc.malloc.hugetlb=1"  # Makes feature extraction about 3% faster on Linux.


class EmbeddedServers:
    """Starts each service on demand. A service stops when its last client, in any process, releases it.

    `database` and `broker` are None if the settings give the URL of an external server.
    """

    def __init__(self, settings: Settings) -> None:
        self.home = home = settings.home
        # A Unix socket's path is limited to about 100 bytes, so the sockets cannot be under `home`.
        self._socket_directory = Path("/tmp", f"lookalike-{os.geteuid()}-{_compute_short_hash(home)}")
        self._broker_socket = self._socket_directory / "valkey"
        self._database_socket_directory = self._socket_directory / "postgres"
        self._data_directory = home / "postgres"
        self.database = None if settings.database_url else self._create_service("database", self._prepare_postgres)
        self.broker = None if settings.broker_url else self._create_service("broker", self._prepare_valkey)
        self.database_url = settings.database_url or postgres.build_database_url(self._database_socket_directory)
        self.broker_url = settings.broker_url or f"redis+socket://{self._broker_socket}"
        self.settings = settings.model_copy(update={"database_url": self.database_url, "broker_url": self.broker_url})

        # One LOOKALIKE_HOME can serve several external databases, each with separate workers and a separate encoder.
        url_hash = _compute_short_hash((self.database_url, self.broker_url))
        self.encoder_socket = self._socket_directory / f"encoder-{url_hash}"
        self.workers = self._create_python_service("workers", url_hash, "lookalike_workers", "--temporary")
        self.encoder = self._create_python_service(
            "encoder", url_hash, "lookalike.embedded.encoder_server", str(self.encoder_socket)
        )

    def start_services(self, *services: ManagedService | None) -> None:
        """Acquire each of `services` that is not None, without waiting until it is ready."""
        with self._translate_filesystem_errors():
            for service in filter(None, services):
                self._create_directories()
                service.acquire()

    def wait_for_database(self) -> None:
        """Start the embedded database, if there is one, and wait until it accepts connections."""
        if self.database:
            self.start_services(self.database)
            with self._translate_filesystem_errors():
                self.database.wait_until_ready(self._is_database_ready)

    def wait_for_broker(self) -> None:
        """Start the embedded broker, if there is one, and wait until it accepts connections."""
        if self.broker:
            self.start_services(self.broker)
            self.broker.wait_until_ready(lambda: _is_listening(self._broker_socket))

    def wait_for_encoder(self) -> None:
        """Start the encoder server, and wait until it has loaded its models and accepts connections."""
        self.start_services(self.encoder)
        self.encoder.wait_until_ready(lambda: _is_listening(self.encoder_socket))

    def get_broker_error(self, timeout_seconds: float) -> str | None:
        """Return an error message unless the embedded broker answers a PING within `timeout_seconds`."""
        assert self.broker
        deadline = time.monotonic() + timeout_seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            # Importing a Redis client would add a tenth of a second to `lookalike status`.
            with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
                probe.settimeout(remaining_seconds)
                probe.connect(str(self._broker_socket))
                probe.sendall(b"PING\r\n")
                if probe.recv(16) == b"+PONG\r\n":
                    return None
            time.sleep(POLL_SECONDS)  # Another command may be starting the broker.
        log_path = self.broker.log_path
        return f"The embedded broker doesn't answer. See {log_path}, then run `lookalike down` and start again."

    def check_services(self) -> None:
        """Restart killed supervisors. Raise ServerUnavailable if the disk is full or a service is in a crash loop."""
        with self._translate_filesystem_errors():
            if self.database and self._is_disk_full():
                raise self._create_disk_full_error()
            for service in self._list_acquired_services():
                service.check_health()

    def reset_exit_counts(self) -> None:
        """Exclude earlier exits from crash loop detection. Call this whenever a job has made progress."""
        for service in self._list_acquired_services():
            service.reset_exit_count()

    def pin_services(self) -> None:
        """Keep the acquired services running after this process exits, until `stop_services` is called."""
        for service in self._list_acquired_services():
            service.pin()

    def close(self) -> None:
        """Release all services, and wait for the shutdown of those that have no other client and are not pinned."""
        # The workers and the encoder stop before the servers, or they would log an outage.
        for services in (self.workers, self.encoder), (self.broker, self.database):
            acquired_services = [service for service in services if service and service.is_acquired]
            for service in acquired_services:
                service.release()
            for service in acquired_services:
                service.wait_until_stopped()

    def stop_services(self) -> bool:
        """Unpin every service of this LOOKALIKE_HOME, and return whether all have stopped.

        A service that another command still uses stops when that command exits.
        """
        self.close()
        all_stopped = True
        run_directories = (self.home / "run").glob("*")
        for run_directory in sorted(run_directories, key=lambda path: path.name in ("broker", "database")):
            (run_directory / PIN_FILE).unlink(missing_ok=True)
            all_stopped &= wait_for_shutdown(run_directory)
        return all_stopped

    def _list_acquired_services(self) -> list[ManagedService]:
        services = (self.workers, self.encoder, self.broker, self.database)
        return [service for service in services if service and service.is_acquired]

    def _get_log_path(self, name: str) -> Path:
        return self.home / "logs" / f"{name}.log"

    def _create_service(self, name: str, prepare_process: Callable[[], ProcessSpec]) -> ManagedService:
        return ManagedService(self.home / "run" / name, self._get_log_path(name), prepare_process)

    def _create_python_service(self, name: str, url_hash: str, module: str, *arguments: str) -> ManagedService:
        """Return a service that runs `module` with `arguments` under `self.settings`."""
        tunables = os.environ.get("GLIBC_TUNABLES", HUGE_PAGES_TUNABLE)
        return ManagedService(
            self.home / "run" / f"{name}-{url_hash}",
            self._get_log_path(name),
            lambda: ProcessSpec([*PYTHON_MODULE_COMMAND, module, *arguments]),
            {"GLIBC_TUNABLES": tunables, **self.settings.to_environment()},
        )

    def _prepare_postgres(self) -> ProcessSpec:
        spec = postgres.prepare_process(self._data_directory, self._database_socket_directory)
        if self.settings.update_servers:
            updates.start_update_if_due(self._get_log_path("updates"))
        return spec

    def _prepare_valkey(self) -> ProcessSpec:
        options = ["--port", "0", "--unixsocket", str(self._broker_socket), "--unixsocketperm", "700", "--save", ""]
        command = [get_program_path("valkey-server"), *options, "--loglevel", "warning"]
        return ProcessSpec(command, working_directory=str(self._socket_directory))

    def _is_database_ready(self) -> bool:
        socket_path = postgres.get_socket_path(self._database_socket_directory)
        # A listening socket proves that the PID file's status is not stale.
        return postgres.has_ready_status(self._data_directory) and _is_listening(socket_path)

    def _create_directories(self) -> None:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._socket_directory.mkdir(mode=0o700, exist_ok=True)
        file_status = self._socket_directory.lstat()
        if file_status.st_uid != os.geteuid() or not stat.S_ISDIR(file_status.st_mode):
            raise ServerUnavailable(
                f"{self._socket_directory} belongs to another user. Remove it, or set another LOOKALIKE_HOME."
            )
        # Under root, PostgreSQL runs as `nobody`, who must traverse this directory. Each socket restricts its access.
        self._socket_directory.chmod(0o711 if os.geteuid() == 0 else 0o700)

    def _is_disk_full(self) -> bool:
        return shutil.disk_usage(self.home).free < MIN_FREE_BYTES

    def _create_disk_full_error(self) -> ServerUnavailable:
        return ServerUnavailable(f"The disk of {self.home} is full. Free some space, then run this again.")

    @contextmanager
    def _translate_filesystem_errors(self) -> Iterator[None]:
        """Convert an OSError to ServerUnavailable. If the disk is full, replace either error with a disk-full error."""
        try:
            yield
        except (OSError, ServerUnavailable) as error:
            if self.home.is_dir() and self._is_disk_full():
                raise self._create_disk_full_error() from error
            if isinstance(error, OSError):
                message = f"Can't use {error.filename or self.home}: {error.strerror}. Check LOOKALIKE_HOME."
                raise ServerUnavailable(message) from error
            raise


def _is_listening(socket_path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(socket_path)) == 0


def _compute_short_hash(value: object) -> str:
    return hashlib.sha256(repr(str(value)).encode()).hexdigest()[:10]
