_target_: own_models.Injected
net:
  _target_: pairfold.nets.MLP
  hidden: [16]
