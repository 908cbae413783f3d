"""What a model needs on the Hub: a record of its past, a card, a way in for the Auto classes, and uploads."""
