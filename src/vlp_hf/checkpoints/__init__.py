"""Foreign checkpoints as plain settings and tensors. The only place that knows their key names."""
