"""Numba's rules for the types of numbers, which a kernel follows in place of NumPy's.

Every number has a fixed width, a variable has one type on all paths, integers are computed in 64 bits, and
arithmetic raises nothing.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import cuda_names, mixed, numba_names
from polymagic.frontends.python.conversions import common, forced
from polymagic.frontends.python.definitions import Definition, dotted
from polymagic.frontends.python.elements import converted
from polymagic.frontends.python.frames import Path
from polymagic.frontends.python.functions import Function
from polymagic.frontends.python.joins import Scope
from polymagic.frontends.python.names import Names
from polymagic.frontends.python.values import Dtype, Fixed, Mixed, Number, Scalar, Value
from polymagic.ir.operations import EXACT_MATH, LIBRARY_MATH, cast, op
from polymagic.ir.types import F32, F64, I64, U64

_OF_TWO = ("copysign", "pow", "hypot", "atan2", "fmod", "remainder", "nextafter")
_MATH: dict[object, str] = {math.fabs: "abs", math.gamma: "tgamma"} | {
    getattr(math, name): name
    for name in (*EXACT_MATH, *LIBRARY_MATH)
    if hasattr(math, name) and name not in ("ldexp", "fma")
}


class NumbaTypes(Function):
    """The part of the kernel's translator that gives numbers the types that Numba does."""

    stores_wrap = True

    def typed(self, value: Value) -> Value:
        if isinstance(value, Mixed):
            return converted(self, forced, value, common(*(each.strong for each in mixed.types_of(value))))
        return replace(value, dtype=value.dtype.strong) if isinstance(value, Scalar) else value

    def value(self, node: ast.expr) -> Value:
        found = super().value(node)
        return found if self.frame.definition.is_routine else self.typed(found)

    def operate(self, operator: ast.operator, left: Value, right: Value) -> Value:
        if self.frame.definition.is_routine or not (isinstance(left, Scalar) and isinstance(right, Scalar)):
            return super().operate(operator, left, right)
        kinds = {left.dtype.type.kind, right.dtype.type.kind}
        if isinstance(operator, ast.Pow) and left.dtype.level > 1 == right.dtype.level:
            right = replace(forced(self, right, Dtype(I64)), dtype=Dtype(I64, weak=True))
        elif "f" not in kinds and not (
            kinds == {"b"} and isinstance(operator, ast.BitAnd | ast.BitOr | ast.BitXor)
        ):
            kinds = {left.dtype.type.kind} if isinstance(operator, ast.LShift | ast.RShift) else kinds
            left, right = (
                forced(self, each, Dtype(U64 if kinds == {"u"} else I64)) for each in (left, right)
            )
        return self.typed(super().operate(operator, left, right))

    def invoke(
        self, function: Value, args: Sequence[Value], kwargs: Mapping[str, Value], node: ast.expr
    ) -> Value:
        thing = (
            function.value if isinstance(function, Fixed) and isinstance(function.value, Hashable) else None
        )
        reals = [each.expr for each in args if isinstance(each, Scalar) and not each.dtype.is_complex]
        if len(reals) == len(args) and not kwargs and not self.frame.definition.is_routine:
            type = F32 if all(each.type == F32 for each in reals) else F64
            if thing in _MATH and len(reals) == 1 + (_MATH[thing] in _OF_TWO):
                return Scalar((op(_MATH[thing], *(cast(each, type) for each in reals)),), Dtype(type))
            if thing in (int, float) and len(reals) == 1:
                type = type if thing is float else I64
                return Scalar((cast(reals[0], type),), Dtype(type))
        return super().invoke(function, args, kwargs, node)

    def enter(self, definition: Definition, path: Path, variables: Scope, live: Names = frozenset()) -> None:
        """Begin a function, whose numbers become those of the signature in its decorator."""
        super().enter(definition, path, variables, live)
        for name, type in zip(definition.parameters, self._signature()[1:], strict=False):
            self.scope[name] = self.frozen(self._declared(self.scope[name], type), name)

    def body(self) -> Value:
        result = super().body()
        return self._declared(result, self._signature()[0])

    def _signature(self) -> list[ast.expr | None]:
        """The type of the result of the function that is being read, and those of its parameters."""
        definition = self.frame.definition
        if definition.outermost or not (jit := cuda_names.jit_of(definition.decorators)) or not jit.args:
            return [None]
        written = (
            jit.args[0].elts[0]
            if isinstance(jit.args[0], ast.List) and len(jit.args[0].elts) == 1
            else jit.args[0]
        )
        with self.at(written):
            try:
                signature = ast.parse(getattr(written, "value", ast.unparse(written)), mode="eval").body
            except (SyntaxError, TypeError):
                signature = written
            if isinstance(signature, ast.Tuple):
                return [None, *signature.elts]
            if isinstance(signature, ast.Call):
                return [signature.func, *signature.args]
            raise Refusal("only one signature is supported, written out in the decorator")

    def _declared(self, value: Value, written: ast.expr | None) -> Value:
        if written is None or not isinstance(value, Number):
            return value
        name = (dotted(written) or ("",))[-1]
        with self.at(self.frame.definition.decorators[-1]):
            try:
                return converted(self, forced, value, Dtype.of(numba_names.stand_in(name) or np.dtype(name)))
            except TypeError:
                raise Refusal(f"the type `{ast.unparse(written)}` is not supported for a number") from None
