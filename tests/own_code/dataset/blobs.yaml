_target_: own_models.Blobs
noise: 0.0
