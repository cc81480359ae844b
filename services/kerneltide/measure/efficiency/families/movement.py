"""Normalisation, softmax, reductions, copies and embeddings, which memory bounds."""

import math
from functools import partial

from kerneltide.measure.efficiency.cost import Cost, Family
from kerneltide.measure.efficiency.families.table import Formula, Formulas, each
from kerneltide.measure.efficiency.inputs import ITEM_BYTES, Inputs, nbytes


def _same_size(family: Family, flops_each: int, results: int = 1) -> Formula:
    """It reads all its tensors, and writes `results` more like the first."""

    def formula(args: Inputs) -> Cost:
        x = args.tensor(0)
        written = results * x.nbytes * (2 if args.integer("half_to_float", 0) else 1)
        return Cost(family, x.dtype, flops_each * x.numel, nbytes(args.tensors()) + written)

    return formula


def _one_pass(family: Family, flops_each: int) -> Formula:
    """It reads its first tensor and writes one like it. Any other is an `out=`."""

    def formula(args: Inputs) -> Cost:
        x = args.tensor(0)
        return Cost(family, x.dtype, flops_each * x.numel, 2 * x.nbytes)

    return formula


def _reduced(args: Inputs, *, dim: int = 1, gives: str = "") -> Cost:
    """Where the trace lacks the axes, the result is taken to be one element."""
    x = args.tensor(0)
    if args.optional(1):
        raise ValueError("this form compares two tensors")
    # In `var(x, unbiased)`, a flag stands where the axes would.
    given = [] if isinstance(args.value(dim), bool) else args.integers(dim)
    axes = {axis % max(len(x.shape), 1) for axis in given}
    kept = math.prod(size for axis, size in enumerate(x.shape) if axes and axis not in axes)
    moved = nbytes([x]) + kept * ITEM_BYTES[gives or x.dtype]
    return Cost(Family.REDUCTION, x.dtype, x.numel, moved)


def _picked_loss(args: Inputs) -> Cost:
    """`nll_loss` reads one score for each target. Its backward pass writes one."""
    x, target = args.tensor("self"), args.tensor("target")
    return Cost(Family.REDUCTION, x.dtype, target.numel, target.nbytes + target.numel * x.itemsize)


def _copied(args: Inputs) -> Cost:
    to = args.tensor(0)
    return Cost(Family.COPY, to.dtype, 0, to.nbytes + nbytes([args.tensor(1)]))


def _joined(args: Inputs) -> Cost:
    parts = args.listed(0)
    return Cost(Family.COPY, parts[0].dtype, 0, 2 * nbytes(parts))


def _selected(args: Inputs) -> Cost:
    """Rows of a matrix, picked by an index, are what an embedding looks up."""
    table, axis = args.tensor(0), args.integer("dim") if args.has("dim") else 0
    index = args.tensor("index" if args.has("index") else "indices")
    picked = table.nbytes // table.shape[axis] * index.numel
    family = Family.EMBEDDING if (len(table.shape), axis) == (2, 0) else Family.COPY
    return Cost(family, table.dtype, 0, index.nbytes + 2 * picked)


def _gathered(args: Inputs) -> Cost:
    x, index = args.tensor(0), args.tensor("index")
    return Cost(Family.COPY, x.dtype, 0, nbytes([index]) + 2 * index.numel * x.itemsize)


def _placed(args: Inputs) -> Cost:
    source = args.tensor("source")
    return Cost(Family.COPY, source.dtype, 0, args.tensor("index").nbytes + 2 * source.nbytes)


def _bagged(args: Inputs) -> Cost:
    table, indices, offsets = args.tensor(0), args.tensor(1), args.tensor(2)
    width = table.shape[1]
    moved = nbytes([indices, offsets]) + (indices.numel + offsets.numel) * width * table.itemsize
    return Cost(Family.EMBEDDING, table.dtype, indices.numel * width, moved)


def _embedding_backward(args: Inputs) -> Cost:
    """It writes at most a row for each index. Zeroing the other rows is an operator of its own."""
    grad, indices = args.tensor(0), args.tensor(1)
    width, rows = grad.shape[-1], min(indices.numel, args.integer("num_weights", indices.numel))
    moved = grad.nbytes + indices.nbytes + rows * width * grad.itemsize
    return Cost(Family.EMBEDDING, grad.dtype, indices.numel * width, moved)


# FLOPs for each element are those of the textbook formula. None of them decides a bound.
_NORM, _SOFTMAX = Family.NORMALIZATION, Family.SOFTMAX
FORMULAS: Formulas = {
    **each(
        "native_layer_norm native_group_norm native_batch_norm cudnn_batch_norm miopen_batch_norm "
        "_native_batch_norm_legit _native_batch_norm_legit_no_training _batch_norm_with_update "
        "_batch_norm_no_update batch_norm_elemt",
        _same_size(_NORM, 5),
    ),
    **each("_fused_rms_norm _weight_norm_interface", _same_size(_NORM, 4)),
    **each(
        "native_layer_norm_backward native_group_norm_backward native_batch_norm_backward "
        "cudnn_batch_norm_backward miopen_batch_norm_backward batch_norm_backward "
        "batch_norm_backward_elemt _fused_rms_norm_backward _weight_norm_interface_backward",
        _same_size(_NORM, 8),
    ),
    **each("batch_norm_stats batch_norm_backward_reduce _C::rms_norm", _same_size(_NORM, 4, 0)),
    **each("_C::fused_add_rms_norm", _same_size(_NORM, 5, 2)),
    **each("_softmax _log_softmax", _same_size(_SOFTMAX, 5), "self dim half_to_float"),
    **each("_masked_softmax", _same_size(_SOFTMAX, 5)),
    **each(
        "_softmax_backward_data _log_softmax_backward_data _masked_softmax_backward",
        _same_size(_SOFTMAX, 4),
    ),
    **each("sum nansum mean prod amax amin aminmax max min var std var_mean std_mean", _reduced),
    **each("all any", partial(_reduced, gives="bool")),
    **each("argmax argmin", partial(_reduced, gives="int64")),
    **each("norm linalg_vector_norm", partial(_reduced, dim=2)),
    **each("cumsum cumsum_ cumprod logcumsumexp", _one_pass(Family.REDUCTION, 1)),
    **each("nll_loss_forward nll_loss2d_forward", _picked_loss, "self target"),
    **each("nll_loss_backward nll_loss2d_backward", _picked_loss, "grad_output self target"),
    **each("copy_", _copied),
    **each("cat _cat", _joined),
    **each("flip roll", _one_pass(Family.COPY, 0)),
    **each("index_select", _selected, "self dim index"),
    **each("embedding", _selected, "weight indices"),
    **each("gather scatter scatter_ scatter_add scatter_add_", _gathered, "self dim index"),
    **each("index_add index_add_ index_copy index_copy_", _placed, "self dim index source"),
    **each("_embedding_bag _embedding_bag_forward_only", _bagged, "weight indices offsets"),
    **each("embedding_dense_backward", _embedding_backward, "grad_output indices num_weights"),
    **each("_embedding_bag_dense_backward", _embedding_backward, "_ indices _ _ _ num_weights"),
}
