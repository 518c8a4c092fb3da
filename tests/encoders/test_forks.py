"""What was used before a fork answers in the child, as under a pre-forking web server."""

import multiprocessing
import threading
import time

import pytest
import torch
from sentence_toy import TEXTS, change_json

from fastfs import FewShotClassifier, SentenceEncoder
from fastfs.encoders import library


def answers_in_a_child(call):
    child = multiprocessing.get_context("fork").Process(target=call)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("activation", ["gelu", "relu"], ids=["native", "library"])
def test_a_classifier_and_torch_itself(folder, activation, monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    change_json(folder / "config.json", hidden_act=activation)
    encoder, before = SentenceEncoder(folder), torch.get_num_threads()
    classifier = FewShotClassifier(encoder).fit(TEXTS, [0, 1] * (len(TEXTS) // 2))

    def use():
        classifier.predict([text + "b" for text in TEXTS])
        return encoder.encode(TEXTS) + torch.zeros(10**6).sum()

    def hold_the_lock():
        with library._ENCODING:
            held.set()
            time.sleep(0.2)

    torch.set_num_threads(2)
    try:
        wanted, held = use(), threading.Event()
        threading.Thread(target=hold_the_lock).start()
        held.wait()
        assert answers_in_a_child(lambda: torch.testing.assert_close(use(), wanted))
        torch.testing.assert_close(use(), wanted)
    finally:
        torch.set_num_threads(before)
