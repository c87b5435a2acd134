"""The user's cells and files, as text and as syntax."""
