"""Task models, each written once for every approach."""

from vlp_hf.modeling.tasks.base import TaskModel
from vlp_hf.modeling.tasks.captioning import ForCaptioning
from vlp_hf.modeling.tasks.classification import ForClassification
from vlp_hf.modeling.tasks.masked_lm import ForMaskedLM
from vlp_hf.modeling.tasks.matching import Matcher
from vlp_hf.modeling.tasks.pretraining import ForPreTraining
from vlp_hf.modeling.tasks.question_answering import ForQuestionAnswering
from vlp_hf.modeling.tasks.reasoning import ForVisualReasoning
from vlp_hf.modeling.tasks.retrieval import ForImageTextRetrieval

__all__ = [
    "ForCaptioning",
    "ForClassification",
    "ForImageTextRetrieval",
    "ForMaskedLM",
    "ForPreTraining",
    "ForQuestionAnswering",
    "ForVisualReasoning",
    "Matcher",
    "TaskModel",
]
