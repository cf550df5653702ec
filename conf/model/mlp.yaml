_target_: pairfold.nets.MLP
kind: net
hidden: [128, 64]
dropout: ${regularization.dropout}
encoder:
  table: {_target_: pairfold.data.OneHot, tame_tails: true}
  images: {_target_: pairfold.data.Pixels, size: 16}
  sequences: {_target_: pairfold.data.Summaries, points: 64, centre: true}
  audio: {_target_: pairfold.data.MelSummaries, bands: 40, parts: 4, trim: 30}
space:
  model:
    hidden: {choices: [[128, 64], [64, 32], [256, 128]]}
    dropout: {low: 0.0, high: 0.5}
  optimizer:
    lr: {low: 3e-4, high: 1e-2, log: true}
    weight_decay: {low: 1e-6, high: 1e-2, log: true}
