_target_: own_models.WithAuxiliaryLoss
weight: 0.5
