import pytest
import torch
from torch import nn
from torch.testing import assert_close

from fastfs.nn import BiLSTMScorer


@pytest.mark.parametrize("bias", [True, False])
def test_a_converted_lstm_gives_the_same_scores(bias):
    lstm = nn.LSTM(3, 4, bidirectional=True, bias=bias).double().eval()
    readout = nn.Linear(8, 1).double()
    x = torch.randn(9, 3, dtype=torch.float64)
    expected = torch.cat([readout(lstm(document)[0])[:, 0] for document in x.split([2, 6, 1])])
    scorer = BiLSTMScorer.from_lstm(lstm, readout, dropout=0.5)
    assert_close(scorer(x, torch.tensor([0, 2, 8, 9])) + readout.bias, expected)


@pytest.mark.parametrize("change", [{"num_layers": 2}, {"bidirectional": False}, {"proj_size": 2}])
def test_other_lstms_are_refused(change):
    with pytest.raises(ValueError, match="bidirectional, of one layer"):
        BiLSTMScorer.from_lstm(nn.LSTM(3, 4, **{"bidirectional": True} | change), torch.ones(8))


def test_the_readout_must_give_one_score():
    with pytest.raises(ValueError, match="8 units to one score"):
        BiLSTMScorer.from_lstm(nn.LSTM(3, 4, bidirectional=True), nn.Linear(8, 2))
