"""The one loop that patch matching spends its time in. A patch's row is too short for LLVM to vectorise unaided."""

from typing import Any

from numba import types
from numba.core.cgutils import get_or_insert_function, ir
from numba.extending import intrinsic

SIDE = 8  # pixels


@intrinsic
def moments(_: Any, texture: Any, start: Any, next_texture: Any, next_start: Any, shares: Any) -> tuple:
    """Means over a patch of e², u², uv, v², ue and ve, for the difference e and the next gradient (u, v).

    The textures are H×W float32, and the starts are flat indices. The next patch is interpolated by `shares` across
    and down, so it takes one more row and column.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats, fast = ir.VectorType(ir.FloatType(), SIDE), ("contract", "reassoc")
        arrays = [context.make_array(texture)(context, builder, arguments[i]) for i in (0, 2)]
        width, index = builder.extract_value(arrays[0].shape, 1), arguments[1].type

        def load(which: int, row: int, column: int = 0) -> Any:
            at = builder.add(builder.add(arguments[2 * which + 1], index(column)), builder.mul(width, index(row)))
            return builder.load(builder.bitcast(builder.gep(arrays[which].data, [at]), floats.as_pointer()), align=4)

        def share(axis: int) -> Any:
            first = builder.insert_element(floats(None), builder.extract_value(arguments[4], axis), index(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), SIDE)(None))

        def plus(value: Any, first: Any, second: Any) -> Any:
            return builder.fadd(value, builder.fmul(first, second, flags=fast), flags=fast)

        slopes = [builder.fsub(load(1, row, 1), load(1, row)) for row in range(SIDE + 1)]
        values = [plus(load(1, row), share(0), slope) for row, slope in enumerate(slopes)]
        sums = [floats(None)] * 6
        for row in range(SIDE):
            u = plus(slopes[row], share(1), builder.fsub(slopes[row + 1], slopes[row]))
            v = builder.fsub(values[row + 1], values[row])
            e = builder.fsub(plus(values[row], share(1), v), load(0, row))
            pairs = (e, e), (u, u), (u, v), (v, v), (u, e), (v, e)
            sums = [plus(total, *pair) for total, pair in zip(sums, pairs, strict=True)]
        add_up = ir.FunctionType(floats.element, [floats.element, floats]), f"llvm.vector.reduce.fadd.v{SIDE}f32"
        reduce = get_or_insert_function(builder.module, *add_up)
        totals = [builder.call(reduce, [floats.element(0), each], fastmath=fast) for each in sums]
        means = [builder.fmul(each, floats.element(SIDE**-2)) for each in totals]
        return context.make_tuple(builder, signature.return_type, means)

    floats = types.UniTuple(types.float32, 6), types.UniTuple(types.float32, 2)
    return floats[0](texture, types.intp, next_texture, types.intp, floats[1]), generate
