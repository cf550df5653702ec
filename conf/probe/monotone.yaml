_target_: pairfold.probes.monotone
about: any numeric columns distorted monotonically
kinds: [table]
strength: 2.0  # a column becomes exp(strength * z)
