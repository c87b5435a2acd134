"""Proposes edits to the user's source."""
