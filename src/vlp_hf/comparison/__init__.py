"""Models side by side on equal terms: their scores over seeds, and what each costs."""

from vlp_hf.comparison.compare import compare_models, run_study
from vlp_hf.comparison.study import Study, load_study, shipped_studies

__all__ = ["Study", "compare_models", "load_study", "run_study", "shipped_studies"]
