"""Fused attention: 2·heads·pairs·(dqk + dv) FLOPs, over the pairs that its mask leaves.

A backward pass computes the scores again and four more products, so it has 3·dqk + 2·dv.
"""

from functools import partial

from kerneltide.measure.efficiency.cost import Cost, Family
from kerneltide.measure.efficiency.families.table import Formulas
from kerneltide.measure.efficiency.inputs import Inputs, nbytes

#: The `custom_mask_type` of efficient attention that aligns the last query with the last key.
_CAUSAL_FROM_END = 2


def visible_pairs(queries: float, keys: float, lowest: float, highest: float) -> float:
    """The area of the score matrix in which a key's position less a query's is in this range.

    So a causal mask leaves exactly half of a square.
    """

    def up_to(most: float) -> float:
        corners = ((queries + most, 1), (most, -1), (queries + most - keys, -1), (most - keys, 1))
        return sum(sign * max(side, 0) ** 2 / 2 for side, sign in corners)

    return max(up_to(highest) - up_to(lowest), 0)


def _pairs(args: Inputs, queries: float, keys: float, from_end: bool) -> float:
    mask = args.integer("custom_mask_type" if args.has("custom_mask_type") else "is_causal")
    diagonal = keys - queries if from_end or mask == _CAUSAL_FROM_END else 0
    left = args.integer("window_size" if args.has("window_size") else "window_size_left", -1)
    right = 0 if mask else args.integer("window_size_right", -1)
    lowest = diagonal - left if 0 < left < keys else -queries
    return visible_pairs(queries, keys, lowest, diagonal + right if 0 <= right < keys else keys)


def _sequences(args: Inputs, queries: int, keys: int) -> list[tuple[int, float, float]]:
    """How many sequences of a packed batch have how many queries and keys.

    A trace gives their number, the total length and the longest. The rest are taken to be equally
    long, which is the least work that fits those.
    """
    q, k = ("cum_seq_q", "max_q") if args.has("cum_seq_q") else ("cu_seqlens_q", "max_seqlen_q")
    count = args.tensor(q).numel - 1
    longest = args.integer(k, 0)
    if count < 1:
        raise ValueError("no sequences")
    if count > 1 and queries == keys and queries / count < longest <= queries - (count - 1):
        rest = (queries - longest) / (count - 1)
        return [(1, longest, longest), (count - 1, rest, rest)]
    return [(count, queries / count, keys / count)]


def _attention(args: Inputs, *, heads_first: bool, from_end: bool) -> Cost:
    q, k, v = args.tensor("query"), args.tensor("key"), args.tensor("value")
    if any(map(args.optional, ("seqused_k", "seqlen_k", "block_table"))):
        raise ValueError("the keys in use are a part of a cache, and the trace lacks which")
    if len(q.shape) == 3:
        heads, batch = q.shape[1], _sequences(args, q.shape[0], k.shape[0])
    else:
        count, heads, queries, _ = q.shape
        keys = k.shape[2 if heads_first else 1]
        if not heads_first:
            heads, queries = queries, heads
        packed = count == 1 and args.optional("cu_seqlens_q")
        batch = _sequences(args, queries, keys) if packed else [(count, queries, keys)]
    pairs = heads * sum(n * _pairs(args, nq, nk, from_end) for n, nq, nk in batch)
    dqk, dv = q.shape[-1], v.shape[-1]
    moved = nbytes([q, k, v]) + q.nbytes // dqk * dv
    # The backward pass also reads the result's gradient, and writes one for each input.
    if args.has("out"):
        return Cost(Family.ATTENTION, q.dtype, 2 * pairs * (3 * dqk + 2 * dv), 2 * moved)
    return Cost(Family.ATTENTION, q.dtype, 2 * pairs * (dqk + dv), moved)


# Tensors are [batch, heads, length, size] or [batch, length, heads, size]. Where the lengths of
# queries and keys differ, FlashAttention's causal mask ends in the last corner.
_SDPA = partial(_attention, heads_first=True, from_end=False)
_EFFICIENT = partial(_attention, heads_first=False, from_end=False)
_FLASH = partial(_attention, heads_first=False, from_end=True)

_QKV = "query key value"
_LENGTHS = "cum_seq_q cum_seq_k max_q max_k"
_CU_LENGTHS = "cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k"
_WINDOW = "window_size_left window_size_right"
_CUDNN_BACKWARD = f"_ {_QKV} out _ _ _ attn_bias {_LENGTHS} dropout_p is_causal"
_PACKAGED = f"dropout_p scale is_causal {_WINDOW}"
_DOT = "aten::_scaled_dot_product"

FORMULAS: Formulas = {
    f"{_DOT}_flash_attention": (f"{_QKV} dropout_p is_causal", _SDPA),
    f"{_DOT}_flash_attention_backward": (f"_ {_QKV} out _ {_LENGTHS} _ is_causal", _SDPA),
    f"{_DOT}_flash_attention_for_cpu": (f"{_QKV} dropout_p is_causal", _SDPA),
    f"{_DOT}_flash_attention_for_cpu_backward": (f"_ {_QKV} out _ dropout_p is_causal", _SDPA),
    f"{_DOT}_efficient_attention": (f"{_QKV} attn_bias _ dropout_p is_causal", _SDPA),
    f"{_DOT}_efficient_attention_backward": (f"_ {_QKV} _ out _ _ _ _ _ is_causal", _SDPA),
    f"{_DOT}_cudnn_attention": (f"{_QKV} attn_bias _ dropout_p is_causal", _SDPA),
    f"{_DOT}_cudnn_attention_backward": (_CUDNN_BACKWARD, _SDPA),
    f"{_DOT}_fused_attention_overrideable": (f"{_QKV} attn_bias dropout_p is_causal", _SDPA),
    f"{_DOT}_fused_attention_overrideable_backward": (
        f"_ {_QKV} attn_bias _ out _ {_LENGTHS} dropout_p is_causal",
        _SDPA,
    ),
    "aten::_cudnn_attention_forward": (f"{_QKV} attn_bias {_LENGTHS} _ _ is_causal", _SDPA),
    "aten::_cudnn_attention_backward": (_CUDNN_BACKWARD, _SDPA),
    "aten::_flash_attention_forward": (
        f"{_QKV} {_LENGTHS} dropout_p is_causal _ scale {_WINDOW} seqused_k _ block_table",
        _FLASH,
    ),
    "aten::_flash_attention_backward": (
        f"_ {_QKV} out _ {_LENGTHS} dropout_p is_causal _ _ scale {_WINDOW}",
        _FLASH,
    ),
    "aten::_efficient_attention_forward": (
        f"{_QKV} bias {_CU_LENGTHS} dropout_p custom_mask_type _ scale seqlen_k window_size",
        _EFFICIENT,
    ),
    "aten::_efficient_attention_backward": (
        f"_ {_QKV} bias out {_CU_LENGTHS} _ dropout_p _ _ custom_mask_type _ scale _ window_size",
        _EFFICIENT,
    ),
    # The flash-attn package, and AITER on ROCm.
    **dict.fromkeys(
        ["flash_attn::_flash_attn_forward", "aiter::mha_fwd", "aiter::fmha_v3_fwd"],
        (f"{_QKV} {_PACKAGED}", _FLASH),
    ),
    **dict.fromkeys(
        ["aiter::mha_bwd", "aiter::fmha_v3_bwd"], (f"_ {_QKV} out _ {_PACKAGED}", _FLASH)
    ),
    "flash_attn::_flash_attn_backward": (f"_ {_QKV} out _ _ _ _ {_PACKAGED}", _FLASH),
    "flash_attn::_flash_attn_varlen_forward": (
        f"{_QKV} {_LENGTHS} {_PACKAGED} _ _ _ block_table _ seqused_k",
        _FLASH,
    ),
    "flash_attn::_flash_attn_varlen_backward": (
        f"_ {_QKV} out _ _ _ _ {_LENGTHS} {_PACKAGED}",
        _FLASH,
    ),
}
