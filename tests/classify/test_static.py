import json
import random
import shutil

import numpy as np
import pytest
import torch
from fewshot_toy import topic_tickets, train_signatures
from topics import write_topics

from fastfs import EpisodeSampler, FewShotClassifier, InputError
from fastfs.classify import TrainedModel
from fastfs.text import read_documents


def test_it_classifies_and_weighs_topical_words_over_filler(signatures):
    model, (texts, labels) = FewShotClassifier(signatures), topic_tickets(10, seed=1)
    assert model.fit(*topic_tickets(5)).score(texts, labels) > 0.9
    found, unknown = model.explain(["Filler3 topic10word1 nonsense", "nonsense"])
    assert [word for word, _ in found.words] == ["filler3", "topic10word1", "nonsense"]
    filler, topical, missing = (weight for _, weight in found.words)
    assert topical > filler > missing == 0 and topical + filler == pytest.approx(1)
    assert unknown.words == [("nonsense", 0)] and unknown.probability == pytest.approx(1 / 3)
    assert f'title="{topical:.1%}"' in model.explain_html([found.text])


def test_a_new_text_is_pooled_as_the_signature_model_pools_a_query(signatures):
    documents = read_documents(signatures.parent / "data.jsonl")
    module, pooled = TrainedModel.load(signatures).bind(documents), []
    module.head.register_forward_pre_hook(lambda _, inputs: pooled.append(inputs[2][0]))
    batch = EpisodeSampler(documents.labels, query=2).sample(0, 1)
    module(batch)
    support, query = ([documents.raw[i] for i in rows[0]] for rows in (batch.support, batch.query))
    model = FewShotClassifier(signatures).fit(support, documents.labels[batch.support[0]])._model
    encoder = model.encoder.tuned_to(model.examples.texts, model.examples.codes, [])[0][0]
    torch.testing.assert_close(encoder.encode(query), pooled[0])


def test_an_example_is_not_read_with_its_own_label(signatures):
    texts, labels = topic_tickets(5)
    model = FewShotClassifier(signatures).fit(texts, labels)._model
    features = model.encoder.tuned_to(model.examples.texts, model.examples.codes, [])[0][1]
    swapped = model.examples.labels[1::-1] + model.examples.labels[2:]  # both are in the first fold
    other = type(model.examples)(model.examples.texts, swapped, {})
    changed = model.encoder.tuned_to(other.texts, other.codes, [])[0][1]
    assert torch.equal(features[:2], changed[:2]) and not torch.equal(features[3], changed[3])


def test_a_prediction_does_not_depend_on_the_other_texts(signatures):
    model, texts = FewShotClassifier(signatures).fit(*topic_tickets(1)), topic_tickets(2, seed=1)[0]
    long = " ".join(random.Random(0).choices(texts, k=5_000))
    together = model.predict_proba([*texts, "", "日本語 😀", long])
    alone = np.concatenate([model.predict_proba([text]) for text in [*texts, ""]])
    np.testing.assert_allclose(together[: len(alone)], alone, atol=1e-5)
    np.testing.assert_allclose(together[-1:], model.predict_proba([long]), atol=1e-5)


def test_a_first_batch_of_one_class(signatures, tmp_path):
    texts, labels = topic_tickets(3)
    FewShotClassifier(signatures).partial_fit(texts[:3], labels[:3], labels).save(tmp_path)
    model = FewShotClassifier.load(tmp_path)
    assert model.predict_proba(texts).tolist() == [[0, 0, 1]] * 9
    assert model.partial_fit(texts[3:], labels[3:]).score(texts, labels) == 1


def test_moved_vectors_and_things_that_are_no_encoder(signatures, tmp_path):
    examples, vectors = topic_tickets(2), shutil.copy(signatures.parent / "vectors.txt", tmp_path)
    assert FewShotClassifier(signatures, vectors=vectors).fit(*examples).score(*examples) == 1
    with pytest.raises(InputError, match="that `fastfs train` makes"):
        FewShotClassifier(vectors).fit(*examples)
    with pytest.raises(InputError, match="an encoder must be signatures"):
        FewShotClassifier(train_signatures(write_topics(tmp_path), model="avg")).fit(*examples)


@pytest.mark.parametrize("edit", [("options", "hidden", -1), ("vectors", "oov", 3)])
def test_an_edited_signature_model_is_refused(signatures, tmp_path, edit):
    part, key, value = edit
    path = shutil.copytree(signatures, tmp_path / "edited") / "config.json"
    config = json.loads(path.read_text())
    config[part][key] = value
    path.write_text(json.dumps(config))
    with pytest.raises(InputError, match="edited is damaged"):
        FewShotClassifier(path.parent).fit(*topic_tickets(2))
