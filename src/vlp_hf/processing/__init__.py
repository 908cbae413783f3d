"""Images and text to tensors."""
