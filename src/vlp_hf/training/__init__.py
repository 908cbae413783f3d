"""Recipes, and the Trainer that runs them."""
