_target_: auto  # cross-entropy for classification, squared error for regression
