"""The station: pages for people and an HTTP API for programs."""
