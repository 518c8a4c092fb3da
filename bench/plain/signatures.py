"""The signature model over the parameters and buffers of a fastfs one. It skips dropout."""

import torch

from bench.plain import loops
from fastfs.profiling.plain import gather, pool, ridge, signal
from fastfs.profiling.plain.episodes import targets

_EPS = 1e-5  # of the general importance


class _Plain(torch.nn.Module):
    def __init__(self, model, shape):
        super().__init__()
        self.model, self.shape = model, shape
        self.y = targets(shape.way, shape.shot, model.means)
        self.lstm = [getattr(model.scorer, name) for name in ("w_ih", "w_hh", "bias", "v")]

    def general(self, classes, ids, bounds):
        if not self.training:
            return self.model.general.index_select(0, ids)
        # The source pool's look-up is plain PyTorch already.
        return _EPS / (_EPS + self.model.source.likelihood_without(classes, ids, bounds))


class Batched(_Plain):
    def __init__(self, model, shape, score):
        super().__init__(model, shape)
        self.score = score
        self.signal = signal.padded if self.y.is_cuda else signal.forms(shape)[0]

    def forward(self, batch):
        corpus, head = self.model.corpus, self.model.head
        rows, y = torch.cat(batch[1:], 1), self.y.expand(len(batch.classes), -1, -1)
        ids, offsets = gather.summed(corpus.ids, corpus.offsets, rows.flatten(), corpus.longest)
        bounds = offsets[:: rows.shape[1]]
        probes = ridge.weights(torch.embedding(self.model.means, batch.support), y, 1.0)
        specific = self.signal(corpus.table, ids, bounds, probes)
        statistics = torch.stack([self.general(batch.classes, ids, bounds), specific], 1)
        pooled = pool.padded(
            corpus.table, self.score(statistics, offsets, *self.lstm), offsets, ids
        )
        x, query = pooled.unflatten(0, rows.shape).split([y.shape[1], batch.query.shape[1]], 1)
        return ridge.predict(x, y, query, 10**head.log_lam) * 10**head.log_scale


class Loop(_Plain):
    def forward(self, batch):
        return torch.stack([self._episode(*episode) for episode in zip(*batch, strict=True)])

    def _episode(self, classes, support, query):
        corpus, head = self.model.corpus, self.model.head
        ids, offsets = gather.shifted(corpus.ids, corpus.offsets, torch.cat([support, query]), 0)
        tokens, real = pool.pad(offsets)
        vectors = corpus.table[ids[tokens]]
        probe = loops.ridge_weights(self.model.means[support], self.y, 1.0)
        general = self.general(classes[None], ids, offsets[[0, -1]])[tokens]
        statistics = torch.stack([general, (vectors @ probe).abs().amax(2)], 2)
        pooled = loops.attend(vectors, loops.lstm_scores(statistics, real, *self.lstm), real)
        x, z = pooled.split([len(support), len(query)])
        return z @ loops.ridge_weights(x, self.y, 10**head.log_lam) * 10**head.log_scale
