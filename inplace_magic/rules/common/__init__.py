"""What two or more rules have in common."""
