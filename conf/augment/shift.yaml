_target_: pairfold.data.Augment
shift: 1  # up to this many pixels along each axis
flip: false
crop: 1.0
