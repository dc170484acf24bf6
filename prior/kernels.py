"""Compiler options for the prior's kernels, and float32 functions that vectorise inside them, as libm's do not.

The bits of a float, read as an integer, are a piecewise linear log2 of it. The polynomials here bend those pieces;
each interpolates the exact correction at Chebyshev points.
"""

import numpy as np

from gistbench._compiling import compiler

# Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning: random functions produce both.
kernel = compiler(fastmath={"reassoc", "contract", "nsz", "arcp"}, no_cfunc_wrapper=True)
# For loops that are written in vectors, or whose divisions must be exact.
ordered_kernel = compiler(fastmath=False, no_cfunc_wrapper=True)

f32 = np.float32
MANTISSA = 2**23
ONE = 127 * MANTISSA  # the bits of 1.0
HIGHEST = 254 * MANTISSA
# From the constant up: the factor, by its significand, that takes a float made from bits to the power of two meant.
EXP2_BEND = (f32(1.7546546), f32(-1.3328589), f32(0.6769976), f32(-0.0996717))


@kernel
def exp(x: np.float32) -> np.float32:
    """To 0.1%, with zero for what would be subnormal and a ceiling short of overflow."""
    position = x * f32(MANTISSA / np.log(2)) + f32(ONE)
    position = position if position > f32(MANTISSA) else f32(0)
    bits = np.int32(position if position < f32(HIGHEST) else f32(HIGHEST))
    m, (a, b, c, d) = np.int32((bits & (MANTISSA - 1)) | ONE).view(np.float32), EXP2_BEND
    return bits.view(np.float32) * (a + m * (b + m * (c + m * d)))


@kernel
def log(x: np.float32) -> np.float32:
    """To float32 precision, for positive x, from the series of artanh about the nearest power of two."""
    bits = f32(x).view(np.int32)
    octave = np.int32(np.int32(bits - 0x3F3504F3) >> 23)  # the constant is the bits of sqrt(1/2)
    m = np.int32(bits - octave * MANTISSA).view(np.float32)
    s = (m - f32(1)) / (m + f32(1))
    q = s * s
    return f32(octave) * f32(np.log(2)) + s * (f32(2) + q * (f32(2 / 3) + q * (f32(2 / 5) + q * f32(2 / 7))))


@kernel
def cos_of_turns(turns: np.float32) -> np.float32:
    """cos(2 pi turns) to 1e-5, at one cost for any argument."""
    q = (turns - np.rint(turns)) ** 2
    high = f32(-85.270844) + q * (f32(58.786941) - q * f32(21.065429))
    return f32(0.9999992) + q * (f32(-19.738978) + q * (f32(64.928588) + q * high))


@kernel
def cosines_in_place(turns: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """cos(2 pi (turns + phase)) for turns (waves, rows) and one phase a wave."""
    for wave in range(len(turns)):
        values, phase = turns[wave], phases[wave]
        for r in range(len(values)):
            values[r] = cos_of_turns(values[r] + phase)
    return turns


@kernel
def softmax_in_place(logits: np.ndarray) -> np.ndarray:
    """Along the first axis. Shares below e^-50 are raised to it: their products would be subnormal, which is slow."""
    highest, total = logits[0].copy(), np.zeros(logits.shape[1], np.float32)
    for k in range(len(logits)):
        for r in range(len(total)):
            highest[r] = max(highest[r], logits[k, r])
    for k in range(len(logits)):
        for r in range(len(total)):
            logits[k, r] = exp(max(logits[k, r] - highest[r], f32(-50)))
            total[r] += logits[k, r]
    for k in range(len(logits)):
        for r in range(len(total)):
            logits[k, r] /= total[r]
    return logits
