"""JIT decorators and vector intrinsics. No other module imports Numba.

A kernel's cache stamp, its compiled entry point and the options for reference counting and
wrappers have no public API in Numba, so `pyproject.toml` sets an upper bound on its version.
"""

import gc
import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import njit, typeof, types
from numba.core import event
from numba.extending import intrinsic

from bayes_tasks.core.source_digest import compute_source_digest

# The number of elements that `add_vector` adds in one instruction.
VECTOR_WIDTH = 4
# Numba compiles a function again for each integer type and each literal; this cast prevents that.
as_int = cast(Callable[[Any], int], np.int64)

_uncached_modules: set[str] = set()


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, and cache the machine code on disk.

    Kernels are serial and release the GIL; `core.parallel` runs them on threads. Numba's parallel
    mode can abort the process when Prefect runs tasks concurrently.
    """
    return _compile_with_cache(function)


def fastmath_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as a kernel whose floating-point sums may be reordered to vectorise."""
    return _compile_with_cache(function, fastmath={"reassoc", "contract"})


def nonallocating_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as a kernel without reference counting, so it cannot allocate arrays.

    In loops that pass tuples of arrays several times per row, reference counting costs more than
    the arithmetic.
    """
    return _compile_with_cache(function, _nrt=False)


def kernel_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from kernels only, without a Python wrapper or a disk cache."""
    return _compile_function(function, no_cpython_wrapper=True)


def inline_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile the non-allocating `function` once, and have LLVM inline it at every call site."""
    return _compile_function(function, _nrt=False, forceinline=True, no_cpython_wrapper=True)


def inline_once_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline the non-allocating `function` into its only caller, before type inference.

    With `inline_function`, LLVM would optimise everything that `function` calls once more.
    """
    return _compile_function(function, _nrt=False, inline="always")


def bind_kernel_arguments[Result](call: partial[Result]) -> Callable[[], Result]:
    """Return `call` bound to its compiled overload, so that repeated calls skip type dispatch."""
    dispatcher: Any = call.func
    if not hasattr(dispatcher, "compile"):  # NUMBA_DISABLE_JIT is set.
        return call
    signature = tuple(map(typeof, call.args))
    return partial(dispatcher.compile(signature), *call.args)


def can_cache_kernels() -> bool:
    """Return whether every imported kernel has a writable cache directory."""
    return not _uncached_modules


def _compile_function[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    options |= {"error_model": "numpy", "no_cfunc_wrapper": True}
    return cast(Function, njit(**options)(function))


def _compile_with_cache[Function: Callable[..., Any]](
    function: Function, **options: Any
) -> Function:
    dispatcher: Any = _compile_function(function, nogil=True, **options)
    if dispatcher is function:  # NUMBA_DISABLE_JIT is set.
        return function
    try:
        dispatcher.enable_caching()
    except RuntimeError, OSError:  # None of Numba's cache directories is writable.
        _uncached_modules.add(function.__module__)
    else:
        # Numba checks only the kernel's own file, although imported code is compiled in too.
        dispatcher._cache._cache_file._source_stamp = compute_source_digest(function.__module__)
    return cast(Function, dispatcher)


def _count_trailing_zeros(_: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of the integer `word`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return word(word), generate_code


def _add_bits(_: Any, counters: Any, index: Any, word: Any) -> Any:
    """Add bit i of `word` to `counters[64 * index + i]` for all 64 bits, in vector instructions."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        vector_type = ir.VectorType(ir.IntType(8), 64)
        address = builder.gep(builder.bitcast(array.data, vector_type.as_pointer()), [arguments[1]])
        bits = builder.bitcast(arguments[2], ir.VectorType(ir.IntType(1), 64))
        increments = builder.zext(bits, vector_type)
        builder.store(builder.add(builder.load(address, align=1), increments), address, align=1)

    return types.void(counters, types.int64, types.uint64), generate_code


def _add_vector(_: Any, target: Any, target_start: Any, source: Any, source_start: Any) -> Any:
    """Add `VECTOR_WIDTH` elements of `source` to `target`, from the given flat offsets.

    Numba would emit one scalar addition per element.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector_type = ir.VectorType(context.get_data_type(signature.args[0].dtype), VECTOR_WIDTH)
        pointers = []
        for index in (0, 2):  # Each array argument is followed by its offset.
            array = context.make_array(signature.args[index])(context, builder, arguments[index])
            element = builder.gep(array.data, [arguments[index + 1]])
            pointers.append(builder.bitcast(element, vector_type.as_pointer()))
        total = builder.fadd(*(builder.load(pointer, align=4) for pointer in pointers))
        builder.store(total, pointers[0], align=4)

    return types.void(target, types.int64, source, types.int64), generate_code


count_trailing_zeros: Any = intrinsic(_count_trailing_zeros)
add_bits: Any = intrinsic(_add_bits)
add_vector: Any = intrinsic(_add_vector)


@cache
def _log_compilation_once() -> None:
    frequency = "once per installation"
    if not can_cache_kernels():
        frequency = "in every run, until NUMBA_CACHE_DIR names a writable directory"
    logging.getLogger(__name__).info("Compiling kernels. This happens %s.", frequency)


class _CompileListener(event.Listener):
    """Logs the first compilation, and disables garbage collection while Numba compiles.

    Numba compiles one function at a time, with the events of its callees nested inside.
    """

    _depth = 0
    _was_gc_enabled = False

    def on_start(self, event: event.Event) -> None:
        if event.data["dispatcher"].py_func.__module__.startswith("bayes_tasks."):
            _log_compilation_once()
        if not self._depth:
            # The compiler's many small objects would trigger collections for a fifth of its time.
            self._was_gc_enabled = gc.isenabled()
            gc.disable()
        self._depth += 1

    def on_end(self, event: event.Event) -> None:
        self._depth -= 1
        if not self._depth and self._was_gc_enabled:
            gc.enable()


event.register("numba:compile", _CompileListener())
