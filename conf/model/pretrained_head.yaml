# A small net on the features of a frozen, pretrained backbone.
_target_: pairfold.nets.MLP
kind: net
backbone: auto  # a Hugging Face hub name or a directory; auto is ResNet-18 for images, MiniLM for text and Whisper base for audio
native: true  # the backbone's own preprocessing and pooling; false averages its last layer over the whole input
recipe: regularization.dropout=0.5 step_budget=1500
hidden: [128]
dropout: ${regularization.dropout}
encoder:
  images: {_target_: pairfold.data.Standardised}
  text: {_target_: pairfold.data.Standardised}
  audio: {_target_: pairfold.data.LayerMix, layers: null}
space:
  model:
    hidden: {choices: [[128], [], [256]]}
    dropout: {low: 0.0, high: 0.7}
  optimizer:
    lr: {low: 1e-4, high: 3e-3, log: true}
    weight_decay: {low: 1e-4, high: 1e-1, log: true}
