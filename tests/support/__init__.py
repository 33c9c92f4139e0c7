"""Test data builders, servers and fixtures."""
