# Any nn.Module, without a file of its own: model=module model._target_=my_nets.MyNet
_target_: ???
kind: net
