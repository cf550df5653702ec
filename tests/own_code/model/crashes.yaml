_target_: own_models.Crashes
