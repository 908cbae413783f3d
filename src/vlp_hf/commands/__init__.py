"""The whole jobs behind single commands."""
