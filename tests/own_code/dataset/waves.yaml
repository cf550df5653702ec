_target_: own_models.waves
n_rows: 200
