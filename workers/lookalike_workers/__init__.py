"""The Celery worker: its tasks, the scheduling of jobs, and the stages that run batches."""
