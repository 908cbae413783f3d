"""A `Trainer` whose runs can be killed at any moment, and go on as if they had not been."""

from pathlib import Path
from typing import Any

import transformers
from torch import nn
from transformers.trainer_utils import rotate_checkpoints

from vlp_hf.errors import InputError
from vlp_hf.training import folder, ranks


class WholeCheckpoints(transformers.Trainer):
    """Seals a checkpoint when every process has written its part, and deletes older ones only then."""

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        checkpoint = resume_from_checkpoint
        if checkpoint is True:
            checkpoint = folder.last_whole_checkpoint(Path(self.args.output_dir))
            if checkpoint is None:
                raise InputError(f"{self.args.output_dir} holds no whole checkpoint. Name one, or start afresh.")
        if checkpoint:
            folder.check_seal(Path(checkpoint))
        return super().train(str(checkpoint) if checkpoint else None, *args, **kwargs)

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        args, save = self.args, super()._save_checkpoint
        checkpoint = Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}")

        def write() -> None:
            with folder.saving(checkpoint):
                save(model, trial)

        if args.should_save:
            folder.discard(checkpoint)  # what a killed run left of it
        ranks.wait()
        limit, args.save_total_limit = args.save_total_limit, None
        try:
            ranks.gather(write)
            if args.should_save:
                with folder.saving(checkpoint):
                    folder.seal(checkpoint)
        except InputError:
            if args.should_save:
                folder.discard(checkpoint)
            raise
        finally:
            args.save_total_limit = limit
        if args.should_save:
            rotate_checkpoints(str(checkpoint.parent), limit, self.state.best_model_checkpoint)
