_target_: own_models.Residual
norm: batch
dropout: ${regularization.dropout}
