"""Each value that a kernel takes from outside is read from its own place, at every call."""

import types

import numpy as np
import pytest

import polymagic

K = 3


def agree(program, *args, **kwargs):
    """Twice, so that the second call takes the fast path that the first left."""
    return all(program(*args, **kwargs) == program.__wrapped__(*args, **kwargs) for _ in "12")


def scaler(k):
    def scale(x):
        return x * k

    return scale


def test_closures_with_one_name_keep_their_own_values():
    first, second = scaler(2), scaler(3)

    @polymagic.polyacc
    def f(k):
        return first(1) + 100 * second(1) + 10_000 * k

    assert all(agree(f, k) for k in (3, 2, 7))
    for values in [(2, 2), (7, 2), (2, 7), (7, 7), (1, 5)]:
        first.__closure__[0].cell_contents, second.__closure__[0].cell_contents = values
        assert all(agree(f, k) for k in (7, 2))


def test_a_name_does_not_pass_from_one_place_to_another():
    first, second = scaler(2), scaler(3)

    @polymagic.polyacc
    def f(x, never=None):
        return second(x) if never is None else first(x)

    del first.__closure__[0].cell_contents
    assert agree(f, 1)
    first.__closure__[0].cell_contents = 5
    del second.__closure__[0].cell_contents
    with pytest.raises(polymagic.SourceError, match="`k` is not defined"):
        f(1)


def test_a_helpers_global_is_not_the_callers_local():
    def helper():
        return K

    @polymagic.polyacc
    def f(n):
        for K in range(n):  # noqa: B007
            pass
        return K + helper()

    assert agree(f, 2)
    with pytest.raises(UnboundLocalError):
        f(0)


def test_changed_defaults_are_noticed():
    def helper(x, a=1, *, b=1):
        return x + 10 * a + 100 * b

    @polymagic.polyacc
    def f(x, a=1, *, b=1):
        return helper(x) + 1000 * a + 10_000 * b

    assert agree(f, 1)
    for function in (helper, f, f.__wrapped__):
        for defaults in [(2,), (3, 4), (0.5,)]:
            function.__defaults__ = defaults
            assert agree(f, 1) and f.__defaults__ == f.__wrapped__.__defaults__
        function.__kwdefaults__["b"] = 5
        assert agree(f, 1)
        function.__kwdefaults__ = {"b": 6}
        assert agree(f, 1)
    f.__defaults__ = None
    with pytest.raises(TypeError, match="'a'"):
        f(1)
    helper.__defaults__ = None
    with pytest.raises(TypeError, match="'a'"):
        f(1, 1)


def test_new_code_is_noticed_in_the_function_and_under_a_program():
    def other(y):
        return y + 20

    @polymagic.polyacc
    def helper(x):
        return x + 1

    @polymagic.polyacc
    def f(x):
        return helper(x)

    assert f(0) == f(0) == helper(0) == helper(0) == 1
    helper.__wrapped__.__code__ = other.__code__
    assert f(0) == helper(0) == helper(y=0) == 20


def test_helpers_in_a_tuple_have_their_values_too():
    both = scaler(2), scaler(3)

    @polymagic.polyacc
    def f(x):
        return both[0](x) + 10 * both[1](x)

    assert agree(f, 1)
    both = both[::-1]
    assert agree(f, 1)


def test_helpers_that_lie_unused_in_an_object_or_a_long_list_change_nothing():
    first, second = scaler(2), scaler(3)
    settings, spare = types.SimpleNamespace(k=1, unused=first), [None] * 100

    @polymagic.polyacc(strict=True)
    def f(x):
        if x is None:
            return len(spare)
        return 100 * settings.k + first(x) + 10 * second(x)

    for settings.unused in (first, second):
        assert agree(f.using(), 1)
    for spare[0] in (first, second):
        assert agree(f.using(), 1)


def test_attributes_of_a_class_from_a_text_are_read_at_each_call():
    program = polymagic.compile("class C:\n    k = 1\nc = C()\ndef f():\n    return C.k + 10 * c.k")
    assert program() == program() == 11
    program.__wrapped__.__globals__["C"].k = 2
    assert program() == 22


@pytest.mark.parametrize("owner", [type("C", (), {}), types.ModuleType("m"), scaler(1)])
def test_an_attribute_that_could_not_be_read_again_is_refused(owner):
    @polymagic.polyacc
    def f():
        alias = owner
        return alias.k

    owner.k = 1
    with pytest.raises(polymagic.SourceError, match=r"alias\.k"):
        f.using(strict=True)()
    assert f() == 1
    owner.k = 2
    assert f() == 2


def test_defines_of_a_decorated_function_are_its_own(monkeypatch):
    step = 100

    def f(x, by=1):
        return x * K + step + by + np.float32(0)

    program = polymagic.polyacc(f, defines={"K": 5})
    assert (program(1), program.using(defines={"K": "K + 4"})(1), f(1), K) == (106, 108, 104, 3)
    monkeypatch.setitem(globals(), "K", 4)
    step = 200
    assert (program(1), program.using(defines={})(1)) == (206, 205)
