"""Frozen encoders: pixels or words in, features out."""
