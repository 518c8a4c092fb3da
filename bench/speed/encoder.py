"""The speed table of docs/speed.md: from strings to all-MiniLM-L6-v2's unit vectors.

    pip install onnxruntime ctranslate2 openvino
    python -m bench.speed.encoder [--rounds 3] [--thin 1]
    python -m bench.speed.encoder --model ibm-granite/granite-embedding-small-english-r2

It reads Banking77 and 20 Newsgroups from FASTFS_DATA, and wants an idle machine. Every contender
has torch's number of threads, and a peer has the better of two batch sizes, on texts sorted by
length. A peer that is not installed is left out. Another model has no int8 peers.
"""

import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer

from bench import results, timer
from fastfs import SentenceEncoder
from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL as MODEL
from fastfs.text import hub, read_documents

THREADS = torch.get_num_threads()


def quantised_graph():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")


def feed(ids, mask):
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def onnx_runtime():
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(quantised_graph(), options, ["CPUExecutionProvider"])
    return lambda ids, mask: session.run(None, feed(ids, mask))[0]


def ctranslate():
    import ctranslate2

    with tempfile.TemporaryDirectory() as scratch:
        converter = ctranslate2.converters.TransformersConverter(MODEL)
        folder = converter.convert(f"{scratch}/model", quantization="int8")
        engine = ctranslate2.Encoder(folder, intra_threads=THREADS)

    def states(ids, mask):
        rows = [row[real > 0].tolist() for row, real in zip(ids, mask, strict=True)]
        return np.array(engine.forward_batch(rows).last_hidden_state)

    return states


def open_vino():
    sys.modules["openvino_telemetry"] = None  # or importing it reports to its makers
    import openvino

    model = openvino.compile_model(quantised_graph(), "CPU", {"INFERENCE_NUM_THREADS": THREADS})
    return lambda ids, mask: model(feed(ids, mask))[0]


def in_batches(states, tokenizer, size, texts):
    rows = [torch.tensor(each.ids) for each in tokenizer.encode_batch_fast(texts)]
    order = torch.tensor([len(row) for row in rows]).argsort()
    sums = []
    for batch in order.split(size):
        ids = torch.nn.utils.rnn.pad_sequence([rows[i] for i in batch], batch_first=True).numpy()
        mask = (ids != 0).astype(np.int64)
        sums.append(np.einsum("btd,bt->bd", states(ids, mask), mask.astype(np.float32)))
    return F.normalize(torch.from_numpy(np.concatenate(sums)))[order.argsort()]


def contenders(model):
    """Each one's ways to encode. The first is the measure of the others' vectors."""
    library = partial(SentenceTransformer(model, device="cpu").encode, convert_to_tensor=True)
    found = {"sentence-transformers": [partial(library, batch_size=size) for size in (8, 64)]}
    tokenizer = hub.load_tokenizer(MODEL)
    tokenizer.enable_truncation(256)
    peers = {"ONNX Runtime": onnx_runtime, "CTranslate2": ctranslate, "OpenVINO": open_vino}
    for name, make in peers.items() if model == MODEL else ():
        try:
            states = make()
        except ImportError as error:
            print(f"{name} is left out: {error}", file=sys.stderr)
            continue
        found[f"{name}, int8"] = [partial(in_batches, states, tokenizer, size) for size in (2, 16)]
    for precision in ("float32", "int8"):
        encoder = SentenceEncoder(model, precision=precision)
        print(encoder, f"with {THREADS} threads", file=sys.stderr)
        found[f"fastfs, {precision}"] = [encoder.encode]
    return found


def texts_a_second(encode, calls):
    time.sleep(0.2)  # for the last contender's threads to stop spinning
    return sum(map(len, calls)) / timer.once(lambda: list(map(encode, calls))).seconds


def main():
    parser = results.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="each has other texts")
    parser.add_argument("--thin", type=int, default=1, help="take every Nth text, for a quick look")
    parser.add_argument("--model", default=MODEL)
    arguments = parser.parse_args()
    data, thin = Path(os.environ["FASTFS_DATA"], "classification"), arguments.thin
    short = read_documents(data / "banking77/test.csv").raw
    long = read_documents(data / "20news/data.jsonl.gz").raw
    jobs = {
        "Short texts": lambda turn: [short[turn :: 6 * thin]],
        "Long texts": lambda turn: [long[turn :: 600 * thin]],
        "One text per call": lambda turn: [[text] for text in short[turn :: 60 * thin]],
    }
    field, sample = contenders(arguments.model), short[5 :: 30 * thin] + long[5 :: 2000 * thin]
    vectors = {
        name: [way(sample) for way in ways].pop() for name, ways in field.items()
    }  # warms all
    rates = {name: {job: [] for job in jobs} for name in field}
    for turn in range(arguments.rounds):
        for job, calls in jobs.items():
            for name, ways in field.items():
                ways = ways[:1] if job == "One text per call" else ways
                rates[name][job].append(max(texts_a_second(way, calls(turn)) for way in ways))
    rows = []
    for name in field:
        cosines = F.cosine_similarity(
            vectors[name].float(), vectors["sentence-transformers"].float()
        )
        medians = [f"{statistics.median(each):,.0f}" for each in rates[name].values()]
        rows.append([name, *medians, f"{cosines.mean():.4f}", f"{cosines.min():.4f}"])
    header = ["Encoder", *jobs, "Mean cosine", "Least cosine"]
    other = "" if arguments.model == MODEL else f"-{Path(arguments.model).name}"
    results.report(arguments, f"speed/encoder{other}", header, rows)


if __name__ == "__main__":
    main()
