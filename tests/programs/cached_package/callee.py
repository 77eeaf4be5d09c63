from osiriskit._compute.compiler.jit import jit_internal


@jit_internal
def multiply_value(value):
    return value * 2
