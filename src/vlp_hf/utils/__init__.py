"""What every layer uses: safe writing, processes, seeds and settings."""
