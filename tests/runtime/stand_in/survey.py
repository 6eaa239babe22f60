"""Describes a module's names and calls, in a form in which CuPy's and the stand-in's can be compared.

As a script it describes the real CuPy, so it imports nothing of this project's. It reads a JSON object of
`places` and `calls`, and writes one.
"""

import contextlib
import inspect
import json
import operator
import re
import sys

import numpy as np

_EMBEDDED = re.compile(r"(?:\w+\.)?\w+\((.*)\)(?: -> .*)?")


def _parsed(text):
    """Cython begins a docstring with a signature such as `f(tuple grid, size_t shared_mem=0)`."""
    typed = re.sub(r"(^|, )([\w ]+) (\w+)", r"\1\3: '\2'", text.replace("\\", ""))
    names = {}
    exec(f"def function({typed}): pass", names)
    return inspect.signature(names["function"])


def _parameter(parameter, with_type):
    kind = parameter.annotation if with_type and parameter.annotation is not parameter.empty else ""
    default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
    return f"{parameter.kind.name} {getattr(kind, '__name__', kind)} {parameter.name}{default}"


def parameters(function, is_real):
    """None if it does not tell. Annotations in CuPy's Python are hints, and not C types."""
    embedded = is_real and _EMBEDDED.fullmatch((function.__doc__ or "").strip().partition("\n")[0])
    try:
        signature = _parsed(embedded[1]) if embedded else inspect.signature(function)
    except ValueError:
        return None
    if not embedded and inspect.ismethoddescriptor(function) and hasattr(function, "__objclass__"):
        return None
    return [_parameter(each, embedded or not is_real) for each in signature.parameters.values()]


def _instance(kind):
    """As far as it can be made without a GPU."""
    try:
        made = kind.__new__(kind)
    except TypeError:
        return kind
    for args in ((), (1,), (True,) * 3):
        with contextlib.suppress(Exception):
            made.__init__(*args)
    return made


def describe(cupy, place, is_real):
    owner, _, name = f"cupy.{place}".rpartition(".")
    owner = operator.attrgetter(owner.removeprefix("cupy."))(cupy) if owner != "cupy" else cupy
    if not hasattr(owner, name):
        return "attribute" if isinstance(owner, type) and hasattr(_instance(owner), name) else "missing"
    value = getattr(owner, name)
    if isinstance(value, type):
        bases = [base.__name__ for base in value.__mro__] if issubclass(value, BaseException) else []
        return {"bases": bases, "parameters": parameters(value, is_real)}
    if callable(value):
        return {"parameters": parameters(value, is_real)}
    if isinstance(owner, type):
        return {"ptr": value.ptr} if isinstance(value, owner) else "attribute"
    return {"value": int(value)}


def outcome(cupy, call):
    """How the arguments of a call are refused, or its text. Any other end is CUDA's, and so gives None."""
    names = {"cupy": cupy, "cuda": cupy.cuda, "runtime": cupy.cuda.runtime, "np": np}
    names["launch"] = cupy.cuda.Function.__new__(cupy.cuda.Function)
    try:
        result = eval(call, names)
    except Exception as error:
        is_cudas = isinstance(error, AttributeError) or type(error).__name__.startswith("CUDA")
        return None if is_cudas else type(error).__name__
    return result if isinstance(result, str) else None


if __name__ == "__main__":
    import cupy

    asked = json.load(sys.stdin)
    places = {place: describe(cupy, place, is_real=True) for place in asked["places"]}
    json.dump({"places": places, "calls": {call: outcome(cupy, call) for call in asked["calls"]}}, sys.stdout)
