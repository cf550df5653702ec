defaults: [crop, _self_]
flip: true
