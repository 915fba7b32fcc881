"""Executors that run indexing jobs, in local threads or on Celery workers."""
