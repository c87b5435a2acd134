"""What all rules share once a run is over: cards, their edits, and the report."""
