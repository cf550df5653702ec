_target_: pairfold.probes.shift
about: the scored images moved to the right
kinds: [images]
refit: false
pixels: 1
