"""Recipes, and the Trainer that runs them."""

from vlp_hf.evaluation import evaluate
from vlp_hf.training.recipe import Optimization, Recipe, load_recipe, shipped_recipes
from vlp_hf.training.run import train
from vlp_hf.training.trainer import Trainer

__all__ = ["Optimization", "Recipe", "Trainer", "evaluate", "load_recipe", "shipped_recipes", "train"]
