# Each is logged as val/NAME. `task` and `num_classes` are filled in; `average` applies to three or more classes.
acc: {_target_: torchmetrics.Accuracy}
precision: {_target_: torchmetrics.Precision, average: macro}
recall: {_target_: torchmetrics.Recall, average: macro}
f1: {_target_: torchmetrics.F1Score, average: macro}
auroc: {_target_: torchmetrics.AUROC}
average_precision: {_target_: torchmetrics.AveragePrecision}
