"""Backups, retention, service definitions and checks of an installation."""
