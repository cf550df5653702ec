# @package _global_
# `debug=default` under a profiler.
defaults:
  - default
  - _self_
debug:
  profiler: true
