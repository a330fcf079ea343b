# Transformer-Big (table 3 of the paper). Needs --data.
model:
  n_head: 16
  n_embd: 1024
  dropout: 0.3
train:
  lr: 3.0e-4
  warmup_steps: 4000
