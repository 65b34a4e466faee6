"""The one loop that the neighbour search spends its time in, which is too short for LLVM to vectorise unaided."""

from typing import Any

from numba import types
from numba.core.cgutils import get_or_insert_function, ir
from numba.extending import intrinsic

LANES = 16


@intrinsic
def nearest_lane(_: Any, points: Any, start: Any, query: Any) -> tuple:
    """The least squared distance from a float32 (x, y, z) to LANES columns of 3×N float32 points, from `start` on.

    The result is the float's bits, which sort as it does, with the number of the column in place of the lowest.
    """

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        floats, ints = (ir.VectorType(each, LANES) for each in (ir.FloatType(), ir.IntType(32)))
        array, total = context.make_array(points)(context, builder, arguments[0]), floats(None)
        at, stride = builder.gep(array.data, [arguments[1]]), builder.extract_value(array.shape, 1)
        for axis in range(3):
            own = builder.insert_element(floats(None), builder.extract_value(arguments[2], axis), ints.element(0))
            others = builder.load(builder.bitcast(at, floats.as_pointer()), align=4)
            gaps = builder.fsub(others, builder.shuffle_vector(own, own, ints(None)))
            total, at = builder.fadd(total, builder.fmul(gaps, gaps)), builder.gep(at, [stride])
        keys = builder.or_(builder.and_(builder.bitcast(total, ints), ints(-LANES)), ints(list(range(LANES))))
        least = ir.FunctionType(ints.element, [ints]), f"llvm.vector.reduce.umin.v{LANES}i32"
        return builder.call(get_or_insert_function(builder.module, *least), [keys])

    return types.uint32(points, types.intp, types.UniTuple(types.float32, 3)), generate
