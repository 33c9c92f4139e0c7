"""Inspection of discrete parts: a trigger, views, a deadline and a verdict."""
