# Each is logged as val/NAME, in the target's units.
mae: {_target_: torchmetrics.MeanAbsoluteError}
rmse: {_target_: torchmetrics.MeanSquaredError, squared: false}
r2: {_target_: torchmetrics.R2Score}
