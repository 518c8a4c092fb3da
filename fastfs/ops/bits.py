"""The counter-based generator of csrc/draw.h on int64 tensors, whose arithmetic wraps."""

from torch import Tensor

LOW_32 = 0xFFFFFFFF


def derive(key: Tensor, counter: Tensor | int) -> Tensor:
    """Output number `counter` of SplitMix64 seeded with `key`."""
    bits = key + (key.new_ones(()) + counter) * (0x9E3779B97F4A7C15 - 2**64)
    bits = (bits ^ shift_right(bits, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    bits = (bits ^ shift_right(bits, 27)) * (0x94D049BB133111EB - 2**64)
    return bits ^ shift_right(bits, 31)


def shift_right(bits: Tensor, by: int) -> Tensor:
    """A logical shift: torch's keeps the sign."""
    return (bits >> by) & ((1 << (64 - by)) - 1)


def below(bits: Tensor, bound: Tensor) -> Tensor:
    """Random bits as a number in [0, bound): the high half of their 128-bit product."""
    high, low = shift_right(bits, 32), bits & LOW_32
    bound_high, bound_low = bound >> 32, bound & LOW_32
    middle = high * bound_low + shift_right(low * bound_low, 32)
    carry = (middle & LOW_32) + low * bound_high
    return high * bound_high + shift_right(middle, 32) + shift_right(carry, 32)
