import torch

from bench.speed.race import Job, assert_agree

_TIE = 1e-5  # squared distances that are closer than this may round either way


def seconds(shape):
    return 2e-6 + shape.episode_documents * shape.width * (1e-9 + 2e-11 * shape.way * shape.shot)


def check(form, work, outputs):
    """Equal answers, but for the gradients of rows in a near tie: either may be the nearest."""
    (_, support, _, query, targets), backward = work.inputs, len(outputs) > 1
    got, wanted = list(outputs), list(work.call(backward)())
    if backward and support.shape[1] > len(targets):
        distances = torch.cdist(query.double(), support.double()).square_()
        nearest = distances.unflatten(2, (len(targets), -1)).topk(2, largest=False).values
        tied = nearest.diff()[..., 0] < _TIE  # [B,q,way]
        in_ties = tied.any(1).repeat_interleave(support.shape[1] // len(targets), 1), tied.any(2)
        for place, rows in enumerate(in_ties, 1):
            got[place], wanted[place] = got[place][~rows], wanted[place][~rows]
    assert_agree(got, wanted)


JOB = Job("NearestNeighborHead", seconds, backward=True, check=check)
