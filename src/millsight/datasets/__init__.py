"""Labelled images in the layouts that users have, and how they are split."""
