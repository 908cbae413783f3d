"""A run's progress as one bar, in place of `Trainer`'s printed dicts."""

from tqdm.auto import tqdm
from transformers import TrainerCallback, TrainerState, TrainingArguments


class TrainingBar(TrainerCallback):
    """Shows the latest loss on the bar, and each evaluation's scores on a line above it."""

    bar: tqdm

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        is_hidden = args.disable_tqdm or not state.is_world_process_zero
        self.bar = tqdm(desc="Training", total=state.max_steps, initial=state.global_step, disable=is_hidden)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        self.bar.update()

    def on_log(
        self, args: TrainingArguments, state: TrainerState, *_: object, logs: dict[str, float], **__: object
    ) -> None:
        scores = {name.removeprefix("eval_"): value for name, value in logs.items() if name.startswith("eval_")}
        losses = {name: value for name, value in logs.items() if name.endswith("loss")} if "loss" in logs else {}
        if losses and not self.bar.disable:
            self.bar.set_postfix(losses, refresh=False)
        elif (shown := losses or scores) and state.is_world_process_zero and state.global_step < state.max_steps:
            tqdm.write(
                f"Step {state.global_step}: " + ", ".join(f"{name} {value:.4f}" for name, value in shown.items())
            )

    def on_train_end(self, *_: object, **__: object) -> None:
        self.bar.close()
