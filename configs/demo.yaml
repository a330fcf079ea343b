# A small model on the generated demo corpus: no network, a few minutes on two cores.
data:
  path: ../data/demo
tokenizer:
  vocab_size: 800
model:
  n_layer: 2
  n_head: 4
  n_embd: 96
  ff_dim: 256
  block_size: 48
  dropout: 0.0
train:
  epochs: 12
  batch_tokens: 512
  lr: 4.0e-3
  warmup_steps: 150
  schedule: linear
