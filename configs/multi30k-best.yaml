# Multi30k for quality: one model, trained on the 29,000 pairs alone, in about an hour on two cores.
data:
  download:
    url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/
    sha256:
      test_2016_flickr.de.gz: 9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8
      test_2016_flickr.en.gz: 611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9
      train.de.gz: 726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6
      train.en.gz: d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f
      val.de.gz: f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a
      val.en.gz: 14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28
tokenizer:
  vocab_size: 7000
model:
  n_layer: 4
  n_decoder_layer: 3
  n_head: 4
  n_embd: 192
  ff_dim: 512
  activation: relu
  bias: false
  dropout: 0.25
train:
  epochs: 36
  batch_tokens: 3072
  optimizer: muon
  lr: 5.0e-3
  weight_decay: 0.1
  warmup_steps: 200
  schedule: linear
  consistency: 2.5
  patience: null
  checkpoint_every: 10000
