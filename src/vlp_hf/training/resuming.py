"""A `Trainer` whose runs can be killed at any moment, and go on as if they had not been."""

from pathlib import Path
from typing import Any

import transformers
from torch import nn

from vlp_hf.errors import InputError
from vlp_hf.training import ranks, seals
from vlp_hf.writing import remove_drafts, saving


class WholeCheckpoints(transformers.Trainer):
    """Seals a checkpoint when every process has written its part, and deletes older ones only then."""

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        checkpoint = resume_from_checkpoint
        if checkpoint is True:
            checkpoints = seals.whole_checkpoints(Path(self.args.output_dir))
            if not checkpoints:
                raise InputError(f"{self.args.output_dir} holds no whole checkpoint. Name one, or start afresh.")
            checkpoint = checkpoints[-1]
        if checkpoint:
            seals.check_seal(Path(checkpoint))
        return super().train(str(checkpoint) if checkpoint else None, *args, **kwargs)

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        args, save = self.args, super()._save_checkpoint
        checkpoint = Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}")

        def write() -> None:
            with saving(checkpoint):
                save(model, trial)

        def written() -> list[Path]:
            return [path for path, time in seals.modification_times(checkpoint).items() if before.get(path) != time]

        def seal() -> None:
            with saving(checkpoint):
                seals.seal(checkpoint, written())

        if args.should_save:  # of what an earlier or killed run left here
            (checkpoint / seals.SEAL_FILE).unlink(missing_ok=True)
            remove_drafts(checkpoint)
        before = seals.modification_times(checkpoint) if args.should_save else {}
        ranks.wait()
        limit, args.save_total_limit = args.save_total_limit, None
        try:
            ranks.gather(write)
            ranks.gather(lambda: seal() if args.should_save else None)
        except InputError:
            if args.should_save:
                seals.remove(checkpoint, written())
            raise
        finally:
            args.save_total_limit = limit
        if args.should_save:
            seals.rotate(checkpoint.parent, limit, self.state.best_model_checkpoint)

    def _save(self, *args: Any, **kwargs: Any) -> None:
        """Trainer pickles its arguments beside the model, so the token is taken out of them meanwhile."""
        token, self.args.hub_token = self.args.hub_token, None
        try:
            super()._save(*args, **kwargs)
        finally:
            self.args.hub_token = token
