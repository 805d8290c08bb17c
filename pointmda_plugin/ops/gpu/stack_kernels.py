"""The Triton kernels of `ops.stack`: norms, ReLUs, summed connections and the max, over (rows, C).

A program owns BLOCK_C channels and strides over tiles of BLOCK_R rows. Sums over rows are stored
for each program and then reduced in a fixed order, so results are deterministic. `e` is the input
of norm 0, and `hidden` holds the inputs of the following norms.
"""

import triton
import triton.language as tl

REDUCED_CHANNELS = tl.constexpr(8)
_REDUCED_PROGRAMS = tl.constexpr(256)


@triton.jit
def _get_channels(BLOCK_C: tl.constexpr) -> tl.tensor:
    return tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)[None, :]


@triton.jit
def _get_rows(tile: tl.int32, BLOCK_R: tl.constexpr) -> tl.tensor:
    return tl.cast(tile, tl.int64) * BLOCK_R + tl.arange(0, BLOCK_R)[:, None]


@triton.jit
def _load_pair(
    pairs: tl.tensor, layer: tl.int32, c: tl.tensor, channel_count: tl.int32
) -> tuple[tl.tensor, ...]:
    address = pairs + layer * 2 * channel_count + c
    mask = c < channel_count
    return tl.load(address, mask, 0.0), tl.load(address + channel_count, mask, 0.0)


@triton.jit
def _load_norms(
    norms: tl.tensor,
    stats: tl.tensor,
    eps: tl.float32,
    c: tl.tensor,
    channel_count: tl.int32,
    COUNT: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """(mean, scale, shift, 1 / standard deviation) of each of the first COUNT norms."""
    layers = ()
    for layer in tl.static_range(COUNT):
        weight, bias = _load_pair(norms, layer, c, channel_count)
        mean, variance = _load_pair(stats, layer, c, channel_count)
        inverse_std = tl.rsqrt(variance + eps)
        scale = weight * inverse_std
        layers += ((mean, scale, bias - mean * scale, inverse_std),)  # type: ignore[assignment]
    return layers


@triton.jit
def _normalize(h: tl.tensor, norm: tl.tensor) -> tl.tensor:
    return tl.fma(h, norm[1], norm[2])


@triton.jit
def _load_mixed(
    e: tl.tensor,
    hidden: tl.tensor,
    layers: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    layer_stride: tl.int64,
    FACTORS: tl.constexpr,
    RELU: tl.constexpr,
) -> tl.tensor:
    """sum_i FACTORS[i] relu(norm_i(h_i)) at `offset`."""
    total = tl.zeros(offset.shape, tl.float32)
    for i in tl.static_range(len(FACTORS)):
        source = e if i == 0 else hidden + (i - 1) * layer_stride
        y = _normalize(tl.load(source + offset, mask, 0.0).to(tl.float32), layers[i])
        total += FACTORS[i] * (tl.where(y < 0, 0.0, y) if RELU else y)  # NaN passes, as in torch
    return total


@triton.jit
def _store_sums(
    sums: tl.tensor, first: tl.tensor, second: tl.tensor, c: tl.tensor, channel_count: tl.int32
) -> None:
    address = sums + tl.program_id(0) * 2 * channel_count + c
    tl.store(address, tl.sum(first, 0, keep_dims=True), c < channel_count)
    tl.store(address + channel_count, tl.sum(second, 0, keep_dims=True), c < channel_count)


@triton.jit(do_not_specialize=["program_count", "row_count"])
def reduce_sums(
    sums: tl.tensor,
    out: tl.tensor,
    program_count: tl.int32,
    row_count: tl.int32,
    channel_count: tl.int32,
    MOMENTS: tl.constexpr,
) -> None:
    """Adds up (programs, 2, C). MOMENTS about the pivot in out[0] become mean and variance."""
    c = tl.program_id(0) * REDUCED_CHANNELS + tl.arange(0, REDUCED_CHANNELS)[None, :]
    first = tl.zeros((_REDUCED_PROGRAMS, REDUCED_CHANNELS), tl.float32)
    second = tl.zeros_like(first)
    for start in range(0, program_count, _REDUCED_PROGRAMS):
        program = start + tl.arange(0, _REDUCED_PROGRAMS)[:, None]
        address = sums + program * 2 * channel_count + c
        mask = (program < program_count) & (c < channel_count)
        first += tl.load(address, mask, 0.0)
        second += tl.load(address + channel_count, mask, 0.0)
    a, b = tl.sum(first, 0, keep_dims=True), tl.sum(second, 0, keep_dims=True)
    if MOMENTS:
        shift = a / row_count
        a, b = tl.load(out + c, c < channel_count, 0.0) + shift, b / row_count - shift * shift
        b = tl.where(b < 0, 0.0, b)
        tl.debug_barrier()  # every warp has loaded the pivot before one overwrites it
    tl.store(out + c, a, c < channel_count)
    tl.store(out + channel_count + c, b, c < channel_count)


@triton.jit(do_not_specialize=["row_count"])
def sum_moments(
    h: tl.tensor,
    sums: tl.tensor,
    stats: tl.tensor,
    row_count: tl.int32,
    channel_count: tl.int32,
    BLOCK_R: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """Moments are taken about row 0, since a channel's mean can be far larger than its spread."""
    c = _get_channels(BLOCK_C)
    pivot = tl.load(h + c, c < channel_count, 0.0).to(tl.float32)
    if tl.program_id(0) == 0:
        tl.store(stats + c, pivot, c < channel_count)
    first = tl.zeros((BLOCK_R, BLOCK_C), tl.float32)
    second = tl.zeros_like(first)
    for tile in range(tl.program_id(0), tl.cdiv(row_count, BLOCK_R), tl.num_programs(0)):
        row = _get_rows(tile, BLOCK_R)
        mask = (row < row_count) & (c < channel_count)
        value = tl.load(h + row * channel_count + c, mask, 0.0).to(tl.float32)
        centered = tl.where(mask, value - pivot, 0.0)
        first += centered
        second += centered * centered
    _store_sums(sums, first, second, c, channel_count)


@triton.jit(do_not_specialize=["row_count"])
def mix(
    e: tl.tensor,
    hidden: tl.tensor,
    norms: tl.tensor,
    stats: tl.tensor,
    eps: tl.float32,
    out: tl.tensor,
    row_count: tl.int32,
    channel_count: tl.int32,
    FACTORS: tl.constexpr,
    RELU: tl.constexpr,
    BLOCK_R: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    c, stride = _get_channels(BLOCK_C), tl.cast(row_count, tl.int64) * channel_count
    layers = _load_norms(norms, stats, eps, c, channel_count, len(FACTORS))
    for tile in range(tl.program_id(0), tl.cdiv(row_count, BLOCK_R), tl.num_programs(0)):
        row = _get_rows(tile, BLOCK_R)
        offset, mask = row * channel_count + c, (row < row_count) & (c < channel_count)
        x = _load_mixed(e, hidden, layers, offset, mask, stride, FACTORS, RELU)
        tl.store(out + offset, x, mask)


@triton.jit(do_not_specialize=["k", "group_count"])
def pool(
    e: tl.tensor,
    hidden: tl.tensor,
    norms: tl.tensor,
    stats: tl.tensor,
    eps: tl.float32,
    out: tl.tensor,
    argmax: tl.tensor,
    sums: tl.tensor,
    k: tl.int32,
    group_count: tl.int32,
    channel_count: tl.int32,
    FACTORS: tl.constexpr,
    CLOSING: tl.constexpr,
    TRAINING: tl.constexpr,
    BLOCK_R: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """The max of x_depth over each group's k rows.

    The closing norm is monotonic, so it follows the max, or the min where its weight is negative.
    In training its statistics are not known yet: this kernel sums the moments for them instead.
    """
    c, stride = _get_channels(BLOCK_C), tl.cast(group_count, tl.int64) * k * channel_count
    count: tl.constexpr = len(FACTORS)
    layers = _load_norms(norms, stats, eps, c, channel_count, count + (CLOSING and not TRAINING))
    sign = tl.full((1, BLOCK_C), 1.0, tl.float32)
    if CLOSING:
        sign = tl.where(_load_pair(norms, count, c, channel_count)[0] < 0, -1.0, 1.0)
    pivot = _load_mixed(e, hidden, layers, c, c < channel_count, stride, FACTORS, True)
    first = tl.zeros((BLOCK_R, BLOCK_C), tl.float32)
    second = tl.zeros_like(first)
    for tile in range(tl.program_id(0), tl.cdiv(group_count, BLOCK_R), tl.num_programs(0)):
        group = _get_rows(tile, BLOCK_R)
        mask = (group < group_count) & (c < channel_count)
        best = tl.full((BLOCK_R, BLOCK_C), float("-inf"), tl.float32)
        best_j = tl.zeros((BLOCK_R, BLOCK_C), tl.int32)
        for j in tl.range(k, loop_unroll_factor=2):
            offset = (group * k + j) * channel_count + c
            x = _load_mixed(e, hidden, layers, offset, mask, stride, FACTORS, True)
            centered = tl.where(mask, x - pivot, 0.0)
            first += centered
            second += centered * centered
            is_max = (x * sign > best) | (x != x)  # noqa: PLR0124  # NaN is the max, as in torch
            best, best_j = tl.where(is_max, x * sign, best), tl.where(is_max, j, best_j)
        best *= sign
        if TRAINING:
            tl.store(argmax + group * channel_count + c, best_j, mask)
        elif CLOSING:
            best = _normalize(best, layers[count])
        tl.store(out + group * channel_count + c, best, mask)
    if CLOSING and TRAINING:
        if tl.program_id(0) == 0:
            tl.store(stats + count * 2 * channel_count + c, pivot, c < channel_count)
        _store_sums(sums, first, second, c, channel_count)


@triton.jit
def _compute_input_gradient(
    grad_y: tl.tensor, h: tl.tensor, norm: tl.tensor, grad_norm: tl.tensor, row_count: tl.int32
) -> tl.tensor:
    """BatchNorm's backward pass, given the gradients of its (weight, bias)."""
    slope, shift = grad_norm[0] * norm[3] / row_count, grad_norm[1] / row_count
    return norm[1] * (grad_y - shift - (h - norm[0]) * slope)


@triton.jit(do_not_specialize=["k", "row_count"])
def unpool(
    e: tl.tensor,
    hidden: tl.tensor,
    norms: tl.tensor,
    stats: tl.tensor,
    eps: tl.float32,
    grad_norms: tl.tensor,
    grad: tl.tensor,
    argmax: tl.tensor,
    out: tl.tensor,
    k: tl.int32,
    row_count: tl.int32,
    channel_count: tl.int32,
    FACTORS: tl.constexpr,
    CLOSING: tl.constexpr,
    BLOCK_R: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """The gradient of x_depth, through the max and the closing norm."""
    c, stride = _get_channels(BLOCK_C), tl.cast(row_count, tl.int64) * channel_count
    count: tl.constexpr = len(FACTORS)
    if CLOSING:
        layers = _load_norms(norms, stats, eps, c, channel_count, count + 1)
        grad_norm = _load_pair(grad_norms, count, c, channel_count)
    for tile in range(tl.program_id(0), tl.cdiv(row_count, BLOCK_R), tl.num_programs(0)):
        row = _get_rows(tile, BLOCK_R)
        offset, mask = row * channel_count + c, (row < row_count) & (c < channel_count)
        group = (row.to(tl.int32) // k).to(tl.int64)
        is_max = tl.load(argmax + group * channel_count + c, mask, 0) == (row - group * k).to(
            tl.int32
        )
        value = tl.load(grad + group * channel_count + c, mask, 0.0).to(tl.float32)
        value = tl.where(is_max, value, 0.0)
        if CLOSING:
            x = _load_mixed(e, hidden, layers, offset, mask, stride, FACTORS, True)
            value = _compute_input_gradient(value, x, layers[count], grad_norm, row_count)
        tl.store(out + offset, value, mask)


@triton.jit(do_not_specialize=["row_count"])
def backpropagate(
    grads: tl.tensor,
    h: tl.tensor,
    norms: tl.tensor,
    stats: tl.tensor,
    eps: tl.float32,
    grad_norms: tl.tensor,
    out: tl.tensor,
    row_count: tl.int32,
    channel_count: tl.int32,
    FACTORS: tl.constexpr,
    RELU: tl.constexpr,
    SUMS: tl.constexpr,
    BLOCK_R: tl.constexpr,
    BLOCK_C: tl.constexpr,
) -> None:
    """Takes sum_i FACTORS[i] grads[i] back through a ReLU and a norm.

    With SUMS, `out` receives the sums for the norm's (weight, bias) gradients. Otherwise those are
    in `grad_norms`, and `out` receives the gradient of `h`.
    """
    c, stride = _get_channels(BLOCK_C), tl.cast(row_count, tl.int64) * channel_count
    norm = _load_norms(norms, stats, eps, c, channel_count, 1)[0]
    if not SUMS:
        grad_norm = _load_pair(grad_norms, 0, c, channel_count)
    first = tl.zeros((BLOCK_R, BLOCK_C), tl.float32)
    second = tl.zeros_like(first)
    for tile in range(tl.program_id(0), tl.cdiv(row_count, BLOCK_R), tl.num_programs(0)):
        row = _get_rows(tile, BLOCK_R)
        offset, mask = row * channel_count + c, (row < row_count) & (c < channel_count)
        value = tl.load(h + offset, mask, 0.0).to(tl.float32)
        grad_y = tl.zeros_like(value)
        for i in tl.static_range(len(FACTORS)):
            grad_y += FACTORS[i] * tl.load(grads + i * stride + offset, mask, 0.0).to(tl.float32)
        if RELU:
            grad_y = tl.where(_normalize(value, norm) <= 0, 0.0, grad_y)
        if SUMS:
            first += grad_y * (value - norm[0])
            second += grad_y
        else:
            grad_h = _compute_input_gradient(grad_y, value, norm, grad_norm, row_count)
            tl.store(out + offset, grad_h, mask)
    if SUMS:
        _store_sums(out, first * norm[3], second, c, channel_count)
