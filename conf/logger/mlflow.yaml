_target_: pairfold.tracking.loggers.mlflow_files
