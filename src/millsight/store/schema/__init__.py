"""Table definitions. A change here needs a revision in `migrations/versions`."""
