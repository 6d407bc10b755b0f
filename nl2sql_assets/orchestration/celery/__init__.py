"""Steps on Celery workers, through dagster-celery. It has no public Python API, so it is used only here."""
