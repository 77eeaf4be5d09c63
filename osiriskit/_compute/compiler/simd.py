"""SIMD vectors of `VECTOR_WIDTH` elements for compiled functions. LLVM selects the instructions.

Vectors support arithmetic, bitwise operators and `>`. A scalar right operand is broadcast.
"""

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model

CPU_FEATURES = (
    binding.get_host_cpu_features().flatten()
    if config.CPU_FEATURES is None
    else config.CPU_FEATURES
)
# Vectors wider than the registers would be spilled to memory.
VECTOR_WIDTH = 16 if "+avx512f" in CPU_FEATURES else 8
_INT32 = ir.IntType(32)

type _Emitter = Callable[..., ir.Value]
type _Intrinsic = Callable[..., Any]  # Numba infers the return type


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element_type: types.Type) -> None:
        self.element_type = element_type
        super().__init__(f"vector({element_type})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: DataModelManager, vector_type: _Vector) -> None:
        element_type = manager.lookup(vector_type.element_type).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, VECTOR_WIDTH))


class _CallSite(NamedTuple):
    """The code generation state at one call of an intrinsic."""

    context: BaseContext
    builder: ir.IRBuilder
    signature: Signature

    def broadcast_value(
        self, value: ir.Value, value_type: types.Type, vector_type: _Vector
    ) -> ir.Value:
        """Return `value` if it is a vector, or else a `vector_type` with `value` in every lane."""
        if isinstance(value_type, _Vector):
            return value
        undefined = ir.Constant(self.context.get_value_type(vector_type), ir.Undefined)
        scalar = self.context.cast(self.builder, value, value_type, vector_type.element_type)
        vector = self.builder.insert_element(undefined, scalar, _INT32(0))
        return self.builder.shuffle_vector(
            vector, undefined, ir.VectorType(_INT32, VECTOR_WIDTH)(None)
        )

    def broadcast_argument(self, value: ir.Value, argument_index: int) -> ir.Value:
        """Broadcast `value`, the argument at `argument_index`, to the return type."""
        return self.broadcast_value(
            value, self.signature.args[argument_index], self.signature.return_type
        )

    def get_element_pointer(self, array: ir.Value, index: ir.Value) -> ir.Value:
        """Return a pointer to the flat `index` of `array`, which must be the first argument."""
        data = self.context.make_array(self.signature.args[0])(
            self.context, self.builder, array
        ).data
        return self.builder.gep(data, [index])

    def call_function(self, name: str, *arguments: ir.Value) -> ir.Value:
        """Call the LLVM function `name`, whose return type is the type of its first argument."""
        function_type = ir.FunctionType(arguments[0].type, [value.type for value in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, name)
        return self.builder.call(function, arguments)

    @property
    def llvm_return_type(self) -> ir.Type:
        return self.context.get_value_type(self.signature.return_type)


def _define_intrinsic(
    infer_signature: Callable[..., Signature],
) -> Callable[[_Emitter], _Intrinsic]:
    """Return a decorator that turns an IR emitter into a Numba intrinsic.

    `infer_signature` receives the Numba types of the arguments. The emitter receives a `_CallSite`
    and their LLVM values.
    """

    def wrap_emitter(emit_code: _Emitter) -> _Intrinsic:
        @wraps(emit_code)  # Numba reads the parameter names from the wrapped function
        def resolve_call(_: object, *argument_types: types.Type) -> tuple[Signature, _Emitter]:
            return infer_signature(*argument_types), (
                lambda context, builder, signature, arguments: emit_code(
                    _CallSite(context, builder, signature), *arguments
                )
            )

        return intrinsic(resolve_call)

    return wrap_emitter


@_define_intrinsic(lambda array, index: _Vector(array.dtype)(array, types.intp))
def load_vector(site: _CallSite, array: ir.Value, index: ir.Value) -> ir.Value:
    """Load a vector from the flat `index` of the C-contiguous `array`, without a bounds check."""
    pointer = site.get_element_pointer(array, index)
    return site.builder.load(
        site.builder.bitcast(pointer, site.llvm_return_type.as_pointer()), align=1
    )


@_define_intrinsic(lambda array, index: _Vector(array.dtype)(array, types.intp))
def load_broadcast(site: _CallSite, array: ir.Value, index: ir.Value) -> ir.Value:
    """Load the element at the flat `index` of `array` into every lane."""
    element = site.builder.load(site.get_element_pointer(array, index))
    return site.broadcast_value(element, site.signature.args[0].dtype, site.signature.return_type)


@_define_intrinsic(lambda array, index: types.none(array, types.intp))
def prefetch_element(site: _CallSite, array: ir.Value, index: ir.Value) -> None:
    """Prefetch the cache line at the flat `index` of `array`. An out-of-bounds `index` is safe."""
    pointer = site.builder.bitcast(site.get_element_pointer(array, index), cgutils.voidptr_t)
    arguments = [pointer, _INT32(0), _INT32(3), _INT32(1)]  # read access, high locality, data cache
    function_type = ir.FunctionType(ir.VoidType(), [value.type for value in arguments])
    function = cgutils.get_or_insert_function(
        site.builder.module, function_type, "llvm.prefetch.p0"
    )
    site.builder.call(function, arguments)


@_define_intrinsic(lambda array, index, vector: types.none(array, types.intp, vector))
def store_vector(site: _CallSite, array: ir.Value, index: ir.Value, vector: ir.Value) -> None:
    """Store `vector` at the flat `index` of the C-contiguous `array`, without a bounds check."""
    pointer = site.builder.bitcast(site.get_element_pointer(array, index), vector.type.as_pointer())
    site.builder.store(vector, pointer, align=1)


@_define_intrinsic(lambda scalar: _Vector(scalar)(scalar))
def broadcast_scalar(site: _CallSite, scalar: ir.Value) -> ir.Value:
    """Return a vector with `scalar` in every lane."""
    return site.broadcast_argument(scalar, 0)


@_define_intrinsic(lambda condition, if_true, if_false: if_false(condition, if_true, if_false))
def select_lanes(
    site: _CallSite, condition: ir.Value, if_true: ir.Value, if_false: ir.Value
) -> ir.Value:
    """Return `if_true` in the lanes where `condition` is true, and `if_false` in the others."""
    return site.builder.select(condition, site.broadcast_argument(if_true, 1), if_false)


@_define_intrinsic(lambda vector, factor, addend: vector(vector, factor, addend))
def multiply_add(site: _CallSite, vector: ir.Value, factor: ir.Value, addend: ir.Value) -> ir.Value:
    """Return `vector * factor + addend` in float32, fused if the CPU supports FMA."""
    factors = site.broadcast_argument(factor, 1)
    return site.call_function(f"llvm.fmuladd.v{VECTOR_WIDTH}f32", vector, factors, addend)


@_define_intrinsic(lambda low, high, bit_count: low(low, high, bit_count))
def apply_funnel_shift(
    site: _CallSite, low: ir.Value, high: ir.Value, bit_count: ir.Value
) -> ir.Value:
    """Return the low 32 bits of `(high << 32 | low) >> bit_count` in each uint32 lane."""
    bit_counts = site.broadcast_argument(bit_count, 2)
    return site.call_function(f"llvm.fshr.v{VECTOR_WIDTH}i32", high, low, bit_counts)


@_define_intrinsic(lambda a, b, c: types.UniTuple(a, 2)(a, b, c))
def add_bits(site: _CallSite, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """Return the sum and carry bits of a full adder over the uint32 vectors `a`, `b`, `c`."""
    builder = site.builder
    if VECTOR_WIDTH == 16:  # LLVM does not select the AVX-512 ternary logic instruction itself
        name = f"llvm.x86.avx512.pternlog.d.{32 * VECTOR_WIDTH}"
        outputs = [site.call_function(name, a, b, c, _INT32(table)) for table in (0x96, 0xE8)]
    else:
        parity = builder.xor(a, b)
        outputs = [builder.xor(parity, c), builder.or_(builder.and_(a, b), builder.and_(parity, c))]
    return site.context.make_tuple(builder, site.signature.return_type, outputs)


@_define_intrinsic(lambda vector: _Vector(types.float32)(vector))
def to_float32(site: _CallSite, vector: ir.Value) -> ir.Value:
    """Convert a `vector` of 64-bit integers below 2**31 to float32."""
    int32_vector = site.builder.trunc(vector, ir.VectorType(_INT32, VECTOR_WIDTH))
    return site.builder.sitofp(int32_vector, site.llvm_return_type)


@_define_intrinsic(lambda vector: _Vector(types.uint32)(vector))
def to_uint32(site: _CallSite, vector: ir.Value) -> ir.Value:
    """Truncate a `vector` of 64-bit integers to their low 32 bits."""
    return site.builder.trunc(vector, site.llvm_return_type)


def _define_unary_intrinsic(llvm_name: str) -> _Intrinsic:
    @_define_intrinsic(lambda vector: vector(vector))
    def call_unary_function(site: _CallSite, vector: ir.Value) -> ir.Value:
        return site.call_function(llvm_name, vector)

    return call_unary_function


count_bits64 = _define_unary_intrinsic(f"llvm.ctpop.v{VECTOR_WIDTH}i64")
count_bits32 = _define_unary_intrinsic(f"llvm.ctpop.v{VECTOR_WIDTH}i32")
compute_abs = _define_unary_intrinsic(f"llvm.fabs.v{VECTOR_WIDTH}f32")
compute_sqrt = _define_unary_intrinsic(f"llvm.sqrt.v{VECTOR_WIDTH}f32")


def _overload_operator(
    operation: object, integer_opcode: str | None, float_opcode: str | None
) -> None:
    """Implement the binary `operation` for vectors with the LLVM instruction of their type."""

    @_define_intrinsic(
        lambda left, right: (_Vector(types.boolean) if operation is operator.gt else left)(
            left, right
        )
    )
    def apply_operator(site: _CallSite, left: ir.Value, right: ir.Value) -> ir.Value:
        left_type, right_type = site.signature.args
        right = site.broadcast_value(right, right_type, left_type)
        if operation is operator.gt:
            return site.builder.fcmp_ordered(">", left, right)
        opcode = float_opcode if isinstance(left_type.element_type, types.Float) else integer_opcode
        return getattr(site.builder, str(opcode))(left, right)

    # Numba requires the same annotations here as on the returned lambda.
    @overload(operation, inline="always")
    def select_implementation(left, right):  # type: ignore[no-untyped-def]
        is_vector = isinstance(left, _Vector)
        return (lambda left, right: apply_operator(left, right)) if is_vector else None


_overload_operator(operator.add, "add", "fadd")
_overload_operator(operator.sub, "sub", "fsub")
_overload_operator(operator.mul, "mul", "fmul")
_overload_operator(operator.truediv, None, "fdiv")
_overload_operator(operator.and_, "and_", None)
_overload_operator(operator.or_, "or_", None)
_overload_operator(operator.xor, "xor", None)
_overload_operator(operator.rshift, "lshr", None)
_overload_operator(operator.gt, None, None)
