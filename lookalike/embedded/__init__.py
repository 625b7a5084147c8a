"""The PostgreSQL, Valkey, worker and encoder processes that start and stop automatically with the user's commands."""
