_target_: pairfold.probes.noise
about: uninformative columns added
kinds: [table]
columns: 50
