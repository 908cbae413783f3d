# Too little fine-tuning to reach the ceiling, so that what came before it can show.
stages:
  pretraining: {data: {eval_split: null}}
  vqa:
    extends: scenes/vqa
    model: {checkpoint: $pretraining}
    data: {options: {size: 1000}, eval_split: null}
    training: {max_steps: 300}
scoring:
  vqa: {split: test, data_options: {size: 300}}
