"""The baselines: each op in plain PyTorch, with the arguments of its workload.

A module has `forms(shape)`, the batched forms that may be fastest at that shape; `compiled`, the
form to give torch.compile; and `loop`, which takes one episode at a time as research code does.
"""
