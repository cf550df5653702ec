_target_: pairfold.probes.size
about: a share of the training rows
levels: [0.125, 0.25, 0.5]
