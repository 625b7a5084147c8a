"""Opens the client for one command."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lookalike.client import Client
    from lookalike.embedded.servers import EmbeddedServers


def create_servers(workers: int | None = None) -> "EmbeddedServers":
    """Return the embedded servers, configured but not started. `workers` overrides LOOKALIKE_WORKERS."""
    from lookalike.embedded.servers import EmbeddedServers
    from lookalike_core.settings import load_settings

    return EmbeddedServers(load_settings(workers=workers))


def open_client(workers: int | None = None, for_jobs: bool = False) -> "Client":
    """Start the embedded database, and with `for_jobs` the `workers` worker processes, then return a client.

    They are started before the client's libraries are imported, so that their startup overlaps with the imports.
    """
    servers = create_servers(workers)
    if servers.database and for_jobs and servers.settings.workers != 0:
        servers.start_services(servers.workers)
    servers.start_services(servers.database)

    from lookalike.client import Client

    return Client(servers)
