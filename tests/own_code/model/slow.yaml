_target_: own_models.Slow
C: 1.0
