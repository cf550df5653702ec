# Any scikit-learn estimator, without a file of its own: model=estimator model._target_=sklearn.naive_bayes.GaussianNB
_target_: ???
kind: baseline
