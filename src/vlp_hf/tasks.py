"""Every task, described once. Loading, training, scoring, pipelines, cards and comparisons all read this table.

Classes and functions are given by their paths within the package, and imported on first use. Any layer can therefore
read the table, and inference never imports what only training needs.
"""

import pkgutil
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vlp_hf.evaluation.predictions import Predictions
    from vlp_hf.pipelines.base import BatchPipeline
    from vlp_hf.processing.collators import Collator

# The values of `config.problem_type`, as transformers names them.
SINGLE_LABEL, MULTI_LABEL, REGRESSION = "single_label_classification", "multi_label_classification", "regression"
LABEL_THRESHOLD = 0.5  # the probability from which one of several labels counts as given


@dataclass(frozen=True, kw_only=True)
class Task:
    """What the library knows of a task. Its model is the class of each approach whose `task` is this `name`."""

    name: str
    head_weight: str | None = None  # the weight by which a checkpoint is known to hold this head
    auto_class: str | None = None  # the Auto class of transformers that loads it

    data_task: str  # the columns that `load_dataset` gives it
    collator_path: str
    max_unreadable: float = 0.0  # the share of training rows that may be skipped by default

    predict_path: str | None = None  # the function that runs a model over a data set
    main_score: str = "loss"
    compared_scores: dict[str, str] = field(default_factory=dict)  # their titles in a comparison, by key
    grades_rows: bool = False  # whether each row is right or wrong
    has_submission: bool = False

    pipelines: dict[str, str]  # class paths by name; the first is the default

    purpose: str  # on a model card, this follows the class's name
    hub_tag: str = "other"  # the Hub offers `transformers.pipeline(tag)`, so it is "other" where that fails
    example: tuple[str, str]  # a pipeline, and the arguments that a card calls it with
    limit: str = ""

    @property
    def collator(self) -> "type[Collator]":
        return _resolve(self.collator_path)

    @property
    def predict(self) -> "Callable[..., Predictions]":
        return _resolve(str(self.predict_path))

    @property
    def default_pipeline(self) -> str:
        return next(iter(self.pipelines))


_MATCHING = {"image-text-matching": "pipelines.matching:ImageTextMatchingPipeline"}
_FILL_MASK = {"visual-fill-mask": "pipelines.fill_mask:VisualFillMaskPipeline"}
_FILL_MASK_EXAMPLE = "visual-fill-mask", 'image, "a photo of a [MASK]"'

# A checkpoint has the first task whose head it holds: a pretrained model and a captioner have a vocabulary head too.
_TASKS = (
    Task(
        name="vqa",
        head_weight="answer_head.output.bias",
        auto_class="AutoModelForVisualQuestionAnswering",
        data_task="vqa",
        collator_path="processing.collators:QuestionAnsweringCollator",
        predict_path="evaluation.predicting:predict_answers",
        main_score="accuracy",
        compared_scores={"accuracy": "VQA", "accuracy_with_wrong_images": "VQA, wrong images"},
        grades_rows=True,
        has_submission=True,
        pipelines={"visual-question-answering": "pipelines.question_answering:VisualQuestionAnsweringPipeline"},
        purpose="for visual question answering",
        hub_tag="visual-question-answering",
        example=("visual-question-answering", 'image, "what color is it?"'),
        limit="It chooses among a fixed list of answers, and gives one of them even where none fits.",
    ),
    Task(
        name="classification",
        head_weight="classification_head.output.bias",
        auto_class="AutoModelForSequenceClassification",
        data_task="classification",
        collator_path="processing.classification_collator:ClassificationCollator",
        predict_path="evaluation.classifications:predict_labels",
        main_score="macro_f1",
        compared_scores={
            "accuracy": "Accuracy",
            "macro_f1": "F1",
            "auroc": "AUROC",
            "map": "mAP",
            "pearson": "Pearson",
        },
        grades_rows=True,
        pipelines={"image-text-classification": "pipelines.classification:ImageTextClassificationPipeline"},
        purpose="for classifying or scoring a text with its images",
        example=("image-text-classification", 'image, "something red"'),
        limit="It knows only the labels that it was trained on.",
    ),
    Task(
        name="reasoning",
        head_weight="reasoning_head.output.bias",
        auto_class="AutoModelForSequenceClassification",
        data_task="reasoning",
        collator_path="processing.collators:VisualReasoningCollator",
        predict_path="evaluation.predicting:predict_reasoning",
        main_score="accuracy",
        compared_scores={"accuracy": "Reasoning"},
        grades_rows=True,
        has_submission=True,
        pipelines={"visual-reasoning": "pipelines.reasoning:VisualReasoningPipeline"},
        purpose="for judging statements about several images",
        example=("visual-reasoning", 'image, "the images are alike"'),
    ),
    Task(
        name="retrieval",
        head_weight="rank_head.output.bias",
        data_task="captions",
        collator_path="processing.collators:RetrievalCollator",
        predict_path="evaluation.rankings:predict_rankings",
        main_score="text_to_image_r1",
        compared_scores={"text_to_image_r1": "Retrieval R@1", "text_to_image_r10": "Retrieval R@10"},
        pipelines={
            **_MATCHING,
            "feature-extraction": "pipelines.feature_extraction:FeatureExtractionPipeline",  # which takes any head
            "image-text-retrieval": "pipelines.retrieval:ImageTextRetrievalPipeline",
            "zero-shot-image-classification": "pipelines.zero_shot:ZeroShotImageClassificationPipeline",
        },
        purpose="for image-text retrieval",
        example=("image-text-matching", 'image, ["something red", "something blue"]'),
        limit="Its scores rank pairs, and are not calibrated probabilities.",
    ),
    Task(
        name="pretraining",
        head_weight="match_head.output.bias",
        auto_class="AutoModelForPreTraining",
        data_task="captions",
        collator_path="processing.collators:PreTrainingCollator",
        max_unreadable=0.05,
        predict_path="evaluation.predicting:pretraining_losses",
        pipelines=_MATCHING | _FILL_MASK,
        purpose="with its pretraining heads",
        example=_FILL_MASK_EXAMPLE,
    ),
    Task(
        name="captioning",
        head_weight="num_loss_calls",
        data_task="captions",
        collator_path="processing.collators:CaptioningCollator",
        predict_path="evaluation.predicting:predict_captions",
        main_score="cider_d",
        compared_scores={"cider_d": "Captions CIDEr-D"},
        has_submission=True,
        pipelines={"image-captioning": "pipelines.captioning:ImageCaptioningPipeline"},
        purpose="for image captioning",
        example=("image-captioning", "image"),
        limit="A caption may name things that the image does not show.",
    ),
    Task(
        name="masked_lm",
        head_weight="mlm_head.output.bias",
        auto_class="AutoModelForMaskedLM",
        data_task="captions",
        collator_path="processing.collators:MaskedLMCollator",
        max_unreadable=0.05,
        predict_path="evaluation.predicting:masked_lm_losses",
        pipelines=_FILL_MASK,
        purpose="for filling in masked words",
        example=_FILL_MASK_EXAMPLE,
    ),
    Task(
        name="detection",
        data_task="detection",
        collator_path="processing.detection_collator:DetectionCollator",
        main_score="map",
        pipelines={
            "object-detection": "pipelines.object_detection:ObjectDetectionPipeline",
            "region-features": "pipelines.region_features:RegionFeaturesPipeline",
        },
        purpose="for object detection and region features",
        hub_tag="object-detection",
        example=("region-features", "image"),
        limit="It finds only the classes that its config lists.",
    ),
)
TASKS = {task.name: task for task in _TASKS}


def task_of_weights(names: Container[str]) -> str | None:
    """The task whose head is among these weights."""
    return next((task.name for task in TASKS.values() if task.head_weight and task.head_weight in names), None)


def pipeline_classes() -> "dict[str, type[BatchPipeline]]":
    """Every task's pipelines, by name."""
    return {name: _resolve(path) for task in TASKS.values() for name, path in task.pipelines.items()}


def _resolve(path: str) -> type:
    return pkgutil.resolve_name(f"vlp_hf.{path}")
