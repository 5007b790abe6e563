"""Compiled loops that grow and traverse trees. Importing this module imports numba."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from cv_schemes.typing import FloatArray, IndexArray

MISSING_BIN = 255
BATCH_SIZE = 256
WORD_SIZE = 64
# A row adds 1, its weight and its weighted target to a histogram. The fourth term is padding.
TERM_COUNT = 4


def _compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit`, with a disk cache if numba finds a writable directory for it."""

    def compile_function(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # Neither the package nor the user's cache directory is writable.
            return njit(nogil=True, **options)(function)

    return compile_function


@intrinsic
def _count_trailing_zeros(typing_context: Any, bits: Any) -> Any:
    """Compile to LLVM's `cttz`, a single processor instruction."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(types.boolean, False))

    return types.int64(types.uint64), generate_code


def _get_row_pointer(context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> Any:
    """Return a pointer to one row of a C-contiguous array, typed as an LLVM vector."""
    width = {types.float64: TERM_COUNT, types.uint8: WORD_SIZE}[array_type.dtype]
    vector = ir.VectorType(context.get_data_type(array_type.dtype), width)
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [row])


@intrinsic
def _add_row(typing_context: Any, target: Any, index: Any, source: Any, source_index: Any) -> Any:
    """Compile `target[index] += source[source_index]` to one vector addition."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sums = _get_row_pointer(context, builder, target, *arguments[:2])
        terms = _get_row_pointer(context, builder, source, *arguments[2:])
        total = builder.fadd(builder.load(sums, align=8), builder.load(terms, align=8))
        builder.store(total, sums, align=8)

    return types.void(target, types.int64, source, types.int64), generate_code


@intrinsic
def _pop_flags(typing_context: Any, flags: Any, word: Any) -> Any:
    """Return the 64 bytes of `flags[word]` as the bits of an integer, and set them to zero."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_row_pointer(context, builder, flags, *arguments)
        values = builder.load(pointer, align=1)
        builder.store(zeros := values.type(None), pointer, align=1)
        return builder.bitcast(builder.icmp_unsigned("!=", values, zeros), ir.IntType(WORD_SIZE))

    return types.uint64(flags, types.int64), generate_code


@_compile_kernel(error_model="numpy")
def grow_tree(
    bins: IndexArray,
    edges: FloatArray,
    y: FloatArray,
    w: FloatArray,
    rows: IndexArray,
    candidates: IndexArray,
    max_features: int,
    min_leaf: int,
    seed: int,
) -> tuple[IndexArray, FloatArray, IndexArray, FloatArray]:
    """Grow one least-squares tree.

    Parameters
    ----------
    bins : ndarray of shape (variables, rows)
    edges : ndarray of shape (variables, bins)
        The upper threshold of each bin.
    y, w : ndarray
        Targets and weights.
    rows : ndarray
        Indices of the training rows. They are reordered in place.
    candidates : ndarray
        Indices of the variables to split on.
    max_features : int
        Each split tries random candidates until this many have a valid split.
    min_leaf : int
        Minimum row count of a leaf.
    seed : int

    Returns
    -------
    variable, value, left : ndarray
        The fields of `BinnedTree`.
    gains : ndarray
        Each variable's reduction in squared error.
    """
    max_node_count = 2 * (len(rows) // min_leaf) + 1
    variable = np.empty(max_node_count, np.int32)
    value = np.empty(max_node_count, np.float32)
    left = np.empty(max_node_count, np.int32)
    spans = np.empty((max_node_count, 2), np.int64)
    gains = np.zeros(len(bins))
    candidates = candidates.copy()
    histogram = np.zeros((MISSING_BIN + 1, TERM_COUNT))
    occupied = np.zeros(MISSING_BIN + 1, np.uint8)
    terms = np.ones((len(rows), TERM_COUNT))
    buffer = np.empty_like(rows)
    spans[0, 0], spans[0, 1] = 0, len(rows)
    node, node_count = 0, 1
    while node < node_count:
        start, stop = spans[node, 0], spans[node, 1]
        node_rows = rows[start:stop]
        weight, total, varies = 0.0, 0.0, False
        for i, row in enumerate(node_rows):
            terms[i, 1], terms[i, 2] = w[row], w[row] * y[row]
            weight += terms[i, 1]
            total += terms[i, 2]
            varies |= y[row] != y[node_rows[0]]
        best_gain, best_variable, best_bin = 0.0, -1, 0
        if varies and len(node_rows) >= 2 * min_leaf:
            splittable_count = 0
            for k in range(len(candidates)):
                seed = (seed * 48271) % 2147483647  # Park and Miller's generator
                other = k + seed % (len(candidates) - k)
                candidates[k], candidates[other] = candidates[other], candidates[k]
                candidate = np.uint32(candidates[k])
                for i in range(len(node_rows)):
                    row_bin = bins[candidate, node_rows[i]]
                    _add_row(histogram, row_bin, terms, i)  # type: ignore[call-arg]
                    occupied[row_bin] = 1
                gain, split_bin, is_splittable = _find_best_split(
                    histogram, occupied, len(node_rows), weight, total, min_leaf, best_gain
                )
                if gain > best_gain:
                    best_gain, best_variable, best_bin = gain, candidates[k], split_bin
                splittable_count += is_splittable
                if splittable_count == max_features:
                    break
        variable[node] = best_variable
        if best_variable < 0:
            value[node], left[node] = (total / weight if weight > 0 else 0.0), 0
        else:
            value[node], left[node] = edges[best_variable, best_bin], node_count
            middle = start + _partition_rows(bins[best_variable], node_rows, best_bin, buffer)
            spans[node_count, 0], spans[node_count, 1] = start, middle
            spans[node_count + 1, 0], spans[node_count + 1, 1] = middle, stop
            gains[best_variable] += best_gain
            node_count += 2
        node += 1
    return variable[:node_count].copy(), value[:node_count].copy(), left[:node_count].copy(), gains


@_compile_kernel(error_model="numpy", inline="always")
def _find_best_split(
    histogram: FloatArray,
    occupied: IndexArray,
    row_count: int,
    weight: float,
    total: float,
    min_leaf: int,
    best_gain: float,
) -> tuple[float, int, bool]:
    """Scan one variable's `histogram` for a larger reduction in squared error than `best_gain`.

    Return the largest gain, the last bin that goes left, and whether any split has a positive gain.
    `occupied` flags the bins that hold rows, so that a small node visits only those. Both it and
    `histogram` are left at zero.
    """
    mean, min_count, max_count = total / weight, float(min_leaf), float(row_count - min_leaf)
    count, left_weight, left_total = 0.0, 0.0, 0.0
    below, above, previous, is_splittable = 0, 0, 0, False
    for word in range(len(occupied) // WORD_SIZE):
        bits: np.uint64 = _pop_flags(occupied, word)  # type: ignore[call-arg]
        while bits:
            bit: int = _count_trailing_zeros(bits)
            current = np.uint32(WORD_SIZE * word + bit)
            bits &= bits - np.uint64(1)
            balance = max(left_weight * (weight - left_weight), 1e-12)
            gain = weight * (left_total - left_weight * mean) ** 2 / balance
            if gain > (best_gain if is_splittable else 0.0) and min_count <= count <= max_count:
                is_splittable = True
                if gain > best_gain:
                    best_gain, below, above = gain, previous, current
            count += histogram[current, 0]
            left_weight += histogram[current, 1]
            left_total += histogram[current, 2]
            for term in range(TERM_COUNT):
                histogram[current, term] = 0.0
            previous = current
    split_bin = MISSING_BIN - 1 if above == MISSING_BIN else (below + above - 1) // 2
    return best_gain, split_bin, is_splittable


@_compile_kernel(inline="always")
def _partition_rows(bins: IndexArray, rows: IndexArray, split_bin: int, buffer: IndexArray) -> int:
    """Move the rows at or below `split_bin` to the front, and count them."""
    low, high = 0, 0
    for row in rows:
        rows[low] = buffer[high] = row
        goes_left = bins[row] <= split_bin
        low += goes_left
        high += 1 - goes_left
    for i in range(high):
        rows[low + i] = buffer[i]
    return low


@_compile_kernel()
def find_leaves(
    variable: IndexArray, value: FloatArray, left: IndexArray, matrix: FloatArray
) -> IndexArray:
    """Find each row's leaf in one binned tree. Missing values go right.

    A batch of rows descends together, which avoids stalls on mispredicted branches.

    Parameters
    ----------
    variable, value, left : ndarray
        The fields of `BinnedTree`.
    matrix : ndarray of shape (rows, variables)

    Returns
    -------
    ndarray
        The node index of each row's leaf.
    """
    node_indices = np.zeros(len(matrix), np.uint32)
    active = np.empty(BATCH_SIZE, np.uint32)
    for start in range(0, len(matrix) if variable[0] >= 0 else 0, BATCH_SIZE):
        count = min(BATCH_SIZE, len(matrix) - start)
        for i in range(count):
            active[i] = start + i
        while count:
            active_count = 0
            for i in range(count):
                row = active[i]
                node = node_indices[row]
                goes_right = not matrix[row, np.uint32(variable[node])] <= value[node]
                node_indices[row] = child = np.uint32(left[node] + goes_right)
                active[np.uint32(active_count)] = row
                active_count += variable[child] >= 0
            count = active_count
    return node_indices


@_compile_kernel()
def compute_partial_dependence(
    variable: IndexArray,
    value: FloatArray,
    left: IndexArray,
    matrix: FloatArray,
    weights: FloatArray,
    grids: FloatArray,
) -> FloatArray:
    """Average one binned tree over rows, with each variable in turn set to each of its grid values.

    A row's prediction depends only on the variables on its own path. So the time does not grow with
    the number of variables.

    Parameters
    ----------
    variable, value, left : ndarray
        The fields of `BinnedTree`.
    matrix : ndarray of shape (rows, variables)
    weights : ndarray of shape (rows,)
        They sum to 1.
    grids : ndarray of shape (variables, values)
        A variable whose first value is NaN is skipped.

    Returns
    -------
    ndarray of the shape of `grids`
    """
    changes, mean = np.zeros(grids.shape), 0.0
    path, last_row = np.empty(len(variable), np.int64), np.full(len(grids), -1)
    for row in range(len(matrix)):
        node, depth = 0, 0
        while variable[node] >= 0:
            path[depth], depth = node, depth + 1
            node = left[node] + (0 if matrix[row, variable[node]] <= value[node] else 1)
        own = np.float64(value[node])
        mean += weights[row] * own
        for start in path[:depth]:
            changed = variable[start]
            if last_row[changed] == row or np.isnan(grids[changed, 0]):
                continue
            last_row[changed] = row
            for index in range(grids.shape[1]):
                node = start
                while variable[node] >= 0:
                    split = variable[node]
                    cell = grids[changed, index] if split == changed else matrix[row, split]
                    node = left[node] + (0 if cell <= value[node] else 1)
                changes[changed, index] += weights[row] * (value[node] - own)
    return mean + changes
