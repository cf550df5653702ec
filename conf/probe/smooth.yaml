_target_: pairfold.probes.smooth
about: the training targets smoothed
kinds: [table]
neighbours: 15
