"""NumPy, but raising for the two slips that it lets pass and compiled code does not (see docs/numpy.md)."""

import ast

import numpy as np


def _key(array, key):
    """A subscript, if each mask in it has the shape of its axes. NumPy takes a length of 0 for any length."""
    keys = key if isinstance(key, tuple) else (key,)
    if any(isinstance(each, np.ndarray) and each.dtype == bool and not each.size for each in keys):
        # One element more along each axis of the array and of the masks leaves no length of 0.
        grown = [np.pad(k, (0, 1)) if isinstance(k, np.ndarray) and k.dtype == bool else k for k in keys]
        np.zeros(np.add(array.shape, 1))[tuple(grown)]
    return key


def _take(array, indices, axis=None, **options):
    if axis is not None and not options and not array.size:
        np.take(np.zeros(array.shape[axis]), indices)
    return np.take(array, indices, axis, **options)


class _Checking(ast.NodeTransformer):
    def visit_Subscript(self, node):
        self.generic_visit(node)
        checked = ast.parse(f"_key({ast.unparse(node.value)}, np.s_[0])", mode="eval").body
        checked.args[1].slice, node.slice = node.slice, checked
        return node

    def visit_Attribute(self, node):
        return ast.Name("_take", ast.Load()) if ast.unparse(node) == "np.take" else self.generic_visit(node)


def by_strict_numpy(source):
    tree = ast.fix_missing_locations(_Checking().visit(ast.parse(source)))
    exec(compile(tree, "<strict>", "exec"), variables := {"np": np, "_key": _key, "_take": _take})
    return variables["f"]
