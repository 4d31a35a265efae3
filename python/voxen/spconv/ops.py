"""The shapes of layers' outputs."""

from collections.abc import Sequence

Axes = Sequence[int]


def get_conv_output_size(
    input_size: Axes, kernel_size: Axes, stride: Axes, padding: Axes, dilation: Axes
) -> list[int]:
    axes = zip(input_size, kernel_size, stride, padding, dilation, strict=True)
    return [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]


def get_deconv_output_size(
    input_size: Axes,
    kernel_size: Axes,
    stride: Axes,
    padding: Axes,
    dilation: Axes,
    output_padding: Axes,
) -> list[int]:
    """As in spconv, the dilation plays no part."""
    axes = zip(input_size, kernel_size, stride, padding, output_padding, strict=True)
    return [(n - 1) * s - 2 * p + k + extra for n, k, s, p, extra in axes]
