from cached_package.callee import multiply_value
from cached_package.constants import OFFSET

from osiriskit._compute.compiler.jit import jit


@jit
def transform_value(value):
    return multiply_value(value) + OFFSET
