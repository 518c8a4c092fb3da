"""The heads of fastfs.nn, by the names that follow a + in a method's name."""

from fastfs.methods.registry import register_learner
from fastfs.nn import NearestNeighborHead, PrototypeHead, RidgeHead
from fastfs.nn.iterative import IterativeHead
from fastfs.nn.learners import MAML, AfterRidge, FineTuner, ProtoNet
from fastfs.nn.names import HEADS

register_learner("ridge", lambda *_: RidgeHead(), paper_name="rr")
register_learner("nearest", lambda *_: NearestNeighborHead(), trains=False, paper_name="nn")
register_learner("prototype", lambda *_: PrototypeHead(), trains=False)
register_learner("proto", lambda width, *_: ProtoNet(width))
register_learner("maml", lambda width, way, _: MAML(width, way), batch_size=10)
register_learner("fomaml", lambda d, way, _: MAML(d, way, second_order=False), batch_size=10)
register_learner(
    "finetune", lambda width, _, classes: FineTuner(width, classes), pretrains=True, paper_name="ft"
)
for name, kind in HEADS.items():
    if issubclass(kind, IterativeHead):
        register_learner(
            name,
            lambda *_, kind=kind: AfterRidge(kind()),
            trains=False,
            transductive=kind.transductive,
        )
