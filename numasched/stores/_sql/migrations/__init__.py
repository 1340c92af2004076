"""Alembic revisions. Each ``upgrade`` is handed its ``op``, since Alembic's own is a global."""
