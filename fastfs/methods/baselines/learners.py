"""The heads of fastfs.nn, by the names that follow a + in a method's name."""

from functools import partial
from typing import Any

from torch import Tensor, nn

from fastfs.arguments import at_least
from fastfs.methods.registry import register_learner
from fastfs.methods.settings import keywords
from fastfs.nn.iterative import IterativeHead, above
from fastfs.nn.learners import MAML, AfterRidge, FineTuner, ProtoNet
from fastfs.nn.names import HEADS


def _head(kind: Any, width: int, way: int, classes: Tensor, **settings: Any) -> nn.Module:
    return AfterRidge(kind(**settings)) if issubclass(kind, IterativeHead) else kind(**settings)


def _maml(width: int, way: int, classes: Tensor, **settings: Any) -> nn.Module:
    learner = MAML(width, way, **settings)
    at_least("steps", learner.steps, 0)
    above("rate", learner.rate)
    return learner


def _fine_tuner(width: int, way: int, classes: Tensor, **settings: Any) -> nn.Module:
    learner = FineTuner(width, classes, **settings)
    at_least("steps", learner.steps, 0)
    return learner


for name, kind in HEADS.items():
    traits = {"trains": name == "ridge", "transductive": kind.transductive}
    holder = None if issubclass(kind, IterativeHead) else kind  # training moves `lam` and `scale`
    register_learner(name, partial(_head, kind), settings=keywords(kind), holder=holder, **traits)
register_learner("proto", lambda width, *_: ProtoNet(width))
for name, exact in {"maml": True, "fomaml": False}.items():
    register_learner(
        name,
        partial(_maml, second_order=exact),
        recipe={"batch_size": 10},
        fixed_way=True,
        settings=keywords(MAML) | {"second_order": exact},
    )
register_learner("finetune", _fine_tuner, pretrains=True, settings=keywords(FineTuner, 2))
