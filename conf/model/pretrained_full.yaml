# Fine-tunes a pretrained backbone, each fold from fresh weights.
_target_: pairfold.nets.FineTuned
kind: net
backbone: auto  # a Hugging Face hub name or a directory; auto is ResNet-18 for images and MiniLM for text
native: true  # the backbone's own preprocessing and pooling; false averages its last layer over the whole input
recipe: optimizer=adamw optimizer.lr=1e-4 scheduler=one_cycle batch_size=16 step_budget=200
bfloat16: true  # train in mixed precision on a CPU that has it
encoder:
  images: {_target_: pairfold.pretrained.BackboneInputs, kind: images, backbone: "${model.backbone}", native: "${model.native}"}
  text: {_target_: pairfold.pretrained.BackboneInputs, kind: text, backbone: "${model.backbone}", native: "${model.native}"}
space:
  optimizer:
    lr: {low: 1e-5, high: 3e-4, log: true}
