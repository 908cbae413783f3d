"""What each task makes of a recipe."""
