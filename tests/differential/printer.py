"""A tree as C source, with no more parentheses than a person would write."""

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

_LEVELS = ("||", "&&", "== !=", "< <= > >=", "+ -", "* / %")
_PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS, 1) for op in ops.split()}
_UNARY = len(_LEVELS) + 1


def to_c(function):
    parameters = [*(f"int {size}" for size in SIZES), "double alpha", *map(_declarator, function.arrays)]
    returns = function.result is not None
    lines = [f"{'double' if returns else 'void'} nest({', '.join(parameters)}) {{", *_block(function.body)]
    lines += ["  return;"] * returns
    text = "\n".join(["#include <math.h>", *lines, "}", ""])
    return text.replace("return;", f"return {_expression(function.result)};") if returns else text


def _declarator(array):
    if array.pointer:
        return f"{array.type} *{array.name}"
    return f"{array.type} {_expression(Element(array.name, array.extents))}"


def _block(body):
    return [f"  {line}" for statement in body for line in _statement(statement)]


def _statement(node):
    match node:
        case Declare(type_, name, value):
            return [f"{type_} {name} = {_expression(value)};"]
        case DeclareArray():
            return [f"{_declarator(node)};"]
        case Assign(target, op, value):
            return [f"{_expression(target)} {op} {_expression(value)};"]
        case For(counter, declares, start, condition, step, body):
            first = f"{'int ' if declares else ''}{counter} = {_expression(start)}"
            return [
                f"for ({first}; {_expression(condition)}; {_advance(counter, step)}) {{",
                *_block(body),
                "}",
            ]
        case While(condition, body, do=True):
            return ["do {", *_block(body), f"}} while ({_expression(condition)});"]
        case Switch(value, cases):
            lines = [f"switch ({_expression(value)}) {{"]
            for label, body in cases:
                lines += ["default:" if label is None else f"case {label}:", *_block(body)]
            return [*lines, "}"]
        case Point(type_, name, element):
            return [f"{type_} *{name} = &{_expression(element)};"]
        case Advance(pointer, step):
            return [f"{_advance(pointer, step)};"]
        case Return():
            return ["return;"]
        case While(condition, body):
            return [f"while ({_expression(condition)}) {{", *_block(body), "}"]
        case If(condition, then, otherwise):
            rest = ["} else {", *_block(otherwise)] if otherwise else []
            return [f"if ({_expression(condition)}) {{", *_block(then), *rest, "}"]
        case Jump(keyword):
            return [f"{keyword};"]
    raise TypeError(node)


def _advance(name, step):
    if not isinstance(step, int):
        return f"{name} += {_expression(step)}"
    return name + {1: "++", -1: "--"}.get(step, f" {'+' if step > 0 else '-'}= {abs(step)}")


def _expression(node, context=0):
    match node:
        case Binary(op, left, right):
            level = _PRECEDENCE[op]
            text = f"{_expression(left, level)} {op} {_expression(right, level + 1)}"
            return f"({text})" if level < context else text
        case Select(condition, then, otherwise):
            text = f"{_expression(condition, 1)} ? {_expression(then, 1)} : {_expression(otherwise, 1)}"
            return f"({text})" if context else text
        case Cast(type_, value):
            return f"({type_}){_expression(value, _UNARY)}"
        case Call(function, value):
            return f"{function}({_expression(value)})"
        case Element(pointer, (0,)) if pointer.startswith("p"):
            return f"*{pointer}"
        case Element(array, subscripts):
            return array + "".join(f"[{_expression(subscript)}]" for subscript in subscripts)
        case np.float32():
            return f"{node!s}f"
    return str(node)
