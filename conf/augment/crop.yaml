_target_: pairfold.data.Augment
shift: 0
flip: false
crop: 0.7  # a window of at least this fraction of each side
