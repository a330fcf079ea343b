# The paper's set-up for Transformer-Base on WMT14 English-German. Needs the tfds extra.
data:
  path: tfds://wmt14_translate/de-en
tokenizer:
  vocab_size: 37000
model:
  norm: post
  activation: relu
train:
  epochs: 100 # max_steps comes first
  max_steps: 100000
  batch_tokens: 25000
  lr: 7.0e-4 # 1 / sqrt(512 * 4000), the peak of the paper's formula
  warmup_steps: 4000
  schedule: inverse_sqrt
  weight_decay: 0.0
  average_decay: 0.9997 # in place of the paper's mean of the last five checkpoints
  patience: null
  log_every: 100
decode:
  beam: 4
  length_penalty: 0.6
  length_penalty_offset: 5 # the paper's penalty, ((5 + length) / 6) ** 0.6
