model:
  tokenizer: scenes
  config:
    hidden_size: 96
    num_hidden_layers: 3
    num_attention_heads: 4
    intermediate_size: 192
    max_position_embeddings: 64
    initializer_range: 0.08
    pre_norm: true
    embedding_size: 32
    hard_negative_steps: null
