"""Proves repairs, applies them, and measures advice."""
