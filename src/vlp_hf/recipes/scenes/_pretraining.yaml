extends: scenes/_scenes
task: pretraining
model:
  tokenizer: scenes
  config:
    hidden_size: 64
    num_hidden_layers: 2
    num_attention_heads: 4
    intermediate_size: 128
    max_position_embeddings: 64
    initializer_range: 0.08
    shared_pass: true
collator: {mask_probability: 0.3}
training: {max_steps: 300}
