"""The entry point for the Celery CLI: `celery -A scenefind.celery_app worker`."""

from scenefind.indexer.executors.tasks import create_celery_app
from scenefind.plugin_config.settings import Settings

app = create_celery_app(Settings.load())
