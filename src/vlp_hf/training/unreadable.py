"""The account of the images that training skips."""

import json
import logging
import math
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerState, TrainingArguments
from transformers.trainer_callback import ExportableState

from vlp_hf.errors import InputError
from vlp_hf.training.batches import Report
from vlp_hf.utils import ranks

logger = logging.getLogger(__name__)

UNREADABLE_FILE = "unreadable_images.json"
MAX_ROUND = 10_000


class UnreadableImages(TrainerCallback, ExportableState):
    """Counts and lists skipped rows, and stops the run when they pass `max_share`. Checkpoints keep the account.

    The share is of the rows read, rounded up to a multiple of `round_rows`, so that early bad luck stops nothing.
    """

    def __init__(self, max_share: float, round_rows: int = MAX_ROUND) -> None:
        self.max_share, self.round_rows = max_share, round_rows
        self.num_rows = self.num_skipped = 0
        self.causes: dict[str, int] = {}

    def add(self, own: list[Report], args: TrainingArguments) -> None:
        """Take the reports of this process's batches for one step. If any process met bad data, all stop."""
        reports = [report for each in ranks.gather(lambda: own) for report in each]
        if error := next((report.error for report in reports if report.error), None):
            raise InputError(error)
        for report in reports:
            self.num_rows += report.num_rows
            self.num_skipped += len(report.unreadable)
            for cause in report.unreadable:
                self.causes[cause] = self.causes.get(cause, 0) + 1
        if self.num_skipped > self.max_share * math.ceil(self.num_rows / self.round_rows) * self.round_rows:
            raise InputError(
                f"{self.num_skipped} of {self.num_rows} rows have an unreadable image, over the limit of "
                f"{self.max_share:.1%}. Mend those in {self._write(args)}, or raise data.max_unreadable. "
                f"{next(iter(self.causes))}"
            )

    def state(self) -> dict[str, Any]:
        attributes = {"num_rows": self.num_rows, "num_skipped": self.num_skipped, "causes": dict(self.causes)}
        return {"args": {"max_share": self.max_share, "round_rows": self.round_rows}, "attributes": attributes}

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        saved = state.stateful_callbacks.setdefault(type(self).__name__, self.state())["attributes"]
        self.num_rows, self.num_skipped, self.causes = saved["num_rows"], saved["num_skipped"], saved["causes"]

    def on_save(self, args: TrainingArguments, *_: object, **__: object) -> None:
        if self.num_skipped:
            logger.warning("Skipped %d rows with unreadable images, listed in %s.", self.num_skipped, self._write(args))

    on_train_end = on_save

    def _write(self, args: TrainingArguments) -> Path:
        path = Path(args.output_dir, UNREADABLE_FILE)
        if args.should_save:
            account = {"rows": self.num_rows, "skipped": self.num_skipped, "images": self.causes}
            path.write_text(json.dumps(account, indent=2))
        return path
