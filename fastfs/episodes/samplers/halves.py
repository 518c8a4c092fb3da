"""Former name."""


def halves(sampler, number):
    return sampler.halves(number)
