_target_: pairfold.data.Augment
shift: 0
flip: true  # left to right, which changes the meaning of letters and digits
crop: 1.0
