"""Regions that were extracted beforehand: in our stores, and in the original TSV files."""
