{}  # accuracy and F1 for classes; MAE and RMSE for regression
