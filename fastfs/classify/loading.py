"""Opening a saved classifier of either kind."""

import torch

from fastfs.arguments import check_path
from fastfs.classify import saving
from fastfs.classify.estimator import FewShotClassifier
from fastfs.classify.multilabel import MultiLabelClassifier
from fastfs.encoders.protocol import Encoder
from fastfs.storage import PathLike


def load_classifier(
    folder: PathLike,
    *,
    encoder: Encoder | PathLike | None = None,
    vectors: PathLike | None = None,
    device: torch.device | str = "cpu",
) -> FewShotClassifier | MultiLabelClassifier:
    """The estimator that was saved in `folder`. The keywords are those of its `load`."""
    check_path("the folder", folder)
    kind = MultiLabelClassifier if saving.is_multi_label(folder) else FewShotClassifier
    return kind.load(folder, encoder=encoder, vectors=vectors, device=device)
