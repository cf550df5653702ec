_target_: pairfold.nets.CNN
kind: net
recipe: optimizer.lr=2e-3 scheduler=cosine batch_size=32 step_budget=600 patience=10
stages: [[16], [32], [64]]  # the filters of each convolution; every stage halves the image
d_dense: 64
batch_norm: true
dropout: ${regularization.dropout}
encoder:
  images: {_target_: pairfold.data.Pixels, size: 32}
  audio: {_target_: pairfold.data.Spectrogram, bands: 32, width: 32, trim: 30}
space:
  model:
    stages: {choices: [[[16], [32], [64]], [[16, 32]], [[32], [64], [128]]]}
    dropout: {low: 0.0, high: 0.5}
  optimizer:
    lr: {low: 3e-4, high: 1e-2, log: true}
