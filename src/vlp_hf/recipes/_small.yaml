# For runs of minutes on a CPU, which are too short to overfit and where dropout costs a third of the time.
model:
  config: {hidden_dropout_prob: 0.0, attention_probs_dropout_prob: 0.0, activation_dropout_prob: 0.0, classifier_dropout: 0.0}
training:
  bf16: auto
  adam_beta2: 0.98
  weight_decay: 0.01
  warmup_steps: 0.1
  save_steps: 0.25
