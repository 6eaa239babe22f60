"""Runs a tree by C's rules, one operation at a time.

A value's Python type is its C type: `int`, `numpy.float32`, or `float` for a double.
"""

import math
import operator

import numpy as np

from .tree import (
    SIZES,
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
    Select,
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
    for position, extent in zip(index, array.shape, strict=True):
        if not 0 <= position < extent:
            raise OutOfBoundsError(f"{element.array}{list(index)}, of shape {array.shape}")
    return array, index


def _block(body, variables):
    """Return "break" or "continue" if that is how the block ended."""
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
            while evaluate(condition, variables) and _block(body, variables) != "break":
                variables[counter] += step
        case While(condition, body):
            while evaluate(condition, variables) and _block(body, variables) != "break":
                pass
        case If(condition, then, otherwise):
            return _block(then if evaluate(condition, variables) else otherwise, variables)
        case Jump(keyword):
            return keyword
    return None
