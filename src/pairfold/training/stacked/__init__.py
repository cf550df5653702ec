"""The stacked backend: train many small nets of one architecture as a single batched model.

A small net spends most of a training step on Python and kernel-launch overhead. Stacking the parameters of N nets
(the members) along a new leading axis, as `torch.func.stack_module_state` does, pays that overhead once: each
`nn.Linear` becomes one `torch.bmm`, and one optimizer step updates every member. The members stay independent, each
with its own parameters, rows, random generators and early stopping.

- `loop.py`: the training loop and its checkpoints. Start here.
- `equivalence.py`: decides whether a net can be stacked, or must use the Lightning backend.
- `stack.py` and `layers.py`: the batched model and its layers.
- `batches.py` and `optimizers.py`: its data loader and its optimizers.
"""
