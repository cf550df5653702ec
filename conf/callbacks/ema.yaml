ema:  # epoch selection and scoring use the moving average of the weights
  _target_: lightning.pytorch.callbacks.EMAWeightAveraging
  decay: 0.99  # averages over about 1 / (1 - decay) steps, which must be far fewer than the fit takes
