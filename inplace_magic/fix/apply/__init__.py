"""Makes an edit real: in the objects that are alive, as autoreload does, and in the files."""
