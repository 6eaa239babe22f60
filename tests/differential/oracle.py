"""Runs a tree by C's rules, one operation at a time.

A value's Python type is its C type: `int`, `numpy.float32`, or `float` for a double.
"""

import math
import operator
from dataclasses import dataclass

import numpy as np

from .tree import (
    SIZES,
    Advance,
    Assign,
    Binary,
    Call,
    Cast,
    Declare,
    DeclareArray,
    Element,
    For,
    If,
    Jump,
    Point,
    Return,
    Select,
    Switch,
    While,
)

DTYPES = {"int": np.int32, "float": np.float32, "double": np.float64}
_VALUE_TYPES = {"int": int, "float": np.float32, "double": float}
_ELEMENT_TYPES = {np.dtype(DTYPES[name]): _VALUE_TYPES[name] for name in DTYPES}
_RANKS = {int: 0, np.float32: 1, float: 2}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_FUNCTIONS = {"fabs": math.fabs, "sqrt": math.sqrt}


class OutOfBoundsError(Exception):
    pass


class TooLargeError(Exception):
    """A value left the range of `int`. Below that, nothing overflows and every conversion is defined."""


@dataclass
class _Pointer:
    elements: np.ndarray
    offset: int

    @property
    def dtype(self):
        return self.elements.dtype


def run(function, arguments):
    """Change the arrays in place, and return the function's result."""
    names = [*SIZES, "alpha", *(array.name for array in function.arrays)]
    variables = dict(zip(names, arguments, strict=True))
    _block(function.body, variables)
    return None if function.result is None else float(evaluate(function.result, variables))


def evaluate(node, variables):
    match node:
        case str():
            return variables[node]
        case Binary("&&", left, right):
            return int(bool(evaluate(left, variables) and evaluate(right, variables)))
        case Binary("||", left, right):
            return int(bool(evaluate(left, variables) or evaluate(right, variables)))
        case Binary(op, left, right):
            return _binary(op, evaluate(left, variables), evaluate(right, variables))
        case Element():
            array, index = _locate(node, variables)
            return _ELEMENT_TYPES[array.dtype](array[index])
        case Select(condition, then, otherwise):
            chosen = evaluate(then if evaluate(condition, variables) else otherwise, variables)
            return _type_of(node, variables)(chosen)
        case Cast(type_, value):
            return _VALUE_TYPES[type_](evaluate(value, variables))
        case Call(function, value):
            return _FUNCTIONS[function](float(evaluate(value, variables)))
    return node


def _type_of(node, variables):
    """The arm of `?:` that is not evaluated still has a say in the result's type."""
    match node:
        case str():
            return type(variables[node])
        case Binary(op) if op in _COMPARISONS or op in ("&&", "||"):
            return int
        case Binary(_, left, right) | Select(_, left, right):
            return max(_type_of(left, variables), _type_of(right, variables), key=_RANKS.get)
        case Element(array):
            return _ELEMENT_TYPES[variables[array].dtype]
        case Cast(type_):
            return _VALUE_TYPES[type_]
        case Call():
            return float
    return type(node)


def _binary(op, left, right):
    common = type(left)
    if common is not type(right):
        common = max(common, type(right), key=_RANKS.get)
        left, right = common(left), common(right)
    if op in _COMPARISONS:
        return int(_COMPARISONS[op](left, right))
    if common is int and op in "/%":
        quotient = abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
        return quotient if op == "/" else left - quotient * right
    result = _ARITHMETIC[op](left, right)
    if not abs(result) < 2**31:
        raise TooLargeError
    return result


def _locate(element, variables):
    array = variables[element.array]
    index = tuple(evaluate(subscript, variables) for subscript in element.subscripts)
    if isinstance(array, _Pointer):
        array, index = array.elements, (array.offset + index[0],)
    for position, extent in zip(index, array.shape, strict=True):
        if not 0 <= position < extent:
            raise OutOfBoundsError(f"{element.array}{list(index)}, of shape {array.shape}")
    return array, index


def _block(body, variables):
    """Return "break", "continue" or "return" if that is how the block ended."""
    for statement in body:
        if jump := _statement(statement, variables):
            return jump
    return None


def _statement(node, variables):
    match node:
        case Assign(target, op, expression):
            value = evaluate(expression, variables)
            if op != "=":
                value = _binary(op[0], evaluate(target, variables), value)
            if isinstance(target, str):
                variables[target] = type(variables[target])(value)
            else:
                array, index = _locate(target, variables)
                array[index] = _ELEMENT_TYPES[array.dtype](value)
        case Declare(type_, name, value):
            variables[name] = _VALUE_TYPES[type_](evaluate(value, variables))
        case DeclareArray(type_, name, extents):
            variables[name] = np.zeros([evaluate(extent, variables) for extent in extents], DTYPES[type_])
        case For(counter, _, start, condition, step, body):
            variables[counter] = evaluate(start, variables)
            while evaluate(condition, variables):
                if (jump := _block(body, variables)) in ("break", "return"):
                    return _passed_on(jump)
                variables[counter] += evaluate(step, variables)
        case While(condition, body, untested):
            while untested or evaluate(condition, variables):
                untested = False
                if (jump := _block(body, variables)) in ("break", "return"):
                    return _passed_on(jump)
        case Switch(value, cases):
            labels = [label for label, _ in cases]
            chosen = [label for label in (evaluate(value, variables), None) if label in labels]
            reached = cases[labels.index(chosen[0]) :] if chosen else ()
            return _passed_on(_block([statement for _, body in reached for statement in body], variables))
        case Point(_, name, element):
            array, index = _locate(element, variables)
            variables[name] = _Pointer(array.reshape(-1), int(np.ravel_multi_index(index, array.shape)))
        case Advance(pointer, step):
            variables[pointer].offset += step
        case Return():
            return "return"
        case If(condition, then, otherwise):
            return _block(then if evaluate(condition, variables) else otherwise, variables)
        case Jump(keyword):
            return keyword
    return None


def _passed_on(jump):
    """A loop or a `switch` is where a `break` ends."""
    return None if jump == "break" else jump
