_target_: own_models.Recurrent
