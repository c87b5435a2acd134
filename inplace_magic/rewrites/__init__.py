"""The ways to change the user's code that several rules choose from, and the checks on them."""
