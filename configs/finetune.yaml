# Adapts a trained model to your corpus. Needs --data; set train.init_from for another model.
train:
  init_from: hf://google-t5/t5-small
  epochs: 3
  batch_tokens: 1024
  lr: 3.0e-4
  warmup_steps: 20
  schedule: linear
  decay_epochs: 1 # for train.schedule=step, whose default is longer than this run
  checkpoint_every: 500
  log_every: 10
