"""Locating the metal in a frame, rendering it for the network, and checks that need no model."""
