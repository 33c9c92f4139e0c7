"""Outputs to the plant, and the dispatcher that feeds them from the outbox."""
