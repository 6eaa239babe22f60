"""Random C that is hard to compile, within the limits: it must give gcc's bits, and in good time."""

import multiprocessing
import random
import time
import warnings

import numpy as np

import polymagic
from tests import oracle

SIDE = 32
# For a first result, in the processor's time, which a busy machine does not stretch.
SECONDS = 10


def _nest(bounds, body):
    heads = (f"for (int i{d} = {low}; i{d} < {high}; i{d}++)\n" for d, (low, high) in enumerate(bounds))
    return f"{''.join(heads)}{{\n{body}\n}}\n"


def _linear(rng, depth, largest):
    used = sorted(rng.sample(range(depth), rng.randint(1, min(depth, 4))))
    return " + ".join([*(f"{rng.randint(1, largest)} * i{d}" for d in used), str(rng.randrange(4))])


def _remainder(rng, depth):
    """A subscript below `SIDE`."""
    value = _linear(rng, depth, rng.choice([1, 3, 101]))
    for _ in range(rng.choice([0, 0, 1, 2])):
        value = f"({value}) {rng.choice('/%')} {rng.randint(2, 19)} + {_linear(rng, depth, 7)}"
    return f"({value}) % {rng.randint(2, SIDE)}"


def triangles(rng):
    depth, bounds = rng.choice([5, 6, 7, 8, 10, 12, 16, 20, 24]), [(0, "n")]
    forms = rng.choice([["below"], ["above"], ["below", "above", "between", "box"], ["box"]])
    for d in range(1, depth):
        near, far = f"i{d - 1}", f"i{rng.randrange(d)}"
        choices = {"below": (0, f"{near} + 1"), "above": (near, "n"), "between": (far, f"{near} + 1")}
        bounds.append(choices.get(rng.choice(forms), (0, "n" if d < 10 else "m")))
    i, j, k = (f"i{rng.choice([0, depth - 1, rng.randrange(depth)])}" for _ in range(3))
    return [], _nest(bounds, f"A[{i}][{j}] += {rng.choice([k, f'B[{k}][{i}]', f'A[{k}][{j}]'])};")


def remainders(rng):
    depth = rng.randint(1, 5)

    def element(name):
        return f"{name}[{_remainder(rng, depth)}][{rng.choice([_remainder(rng, depth), 'i0'])}]"

    def statement():
        test = f"if ({_remainder(rng, depth)} < 3) " * (rng.random() < 0.25)
        return f"{test}{element(rng.choice('AAB'))} += {rng.choice(['i0', element('A'), element('B')])};"

    bounds = [
        (0, rng.choice(["5 * n", "5 * n", "9", f"i{d - 1} / 2 + 2" if d else "n"])) for d in range(depth)
    ]
    return [], _nest(bounds, "\n".join(statement() for _ in range(rng.choice([1, 1, 2, 4, 12]))))


def _stencil(rng, depth, names="AB"):
    def element():
        return rng.choice(names) + "".join(f"[i{rng.randrange(depth)} + {rng.randrange(3)}]" for _ in "xy")

    return f"{element()} = {element()} * 0.5 + {element()} * 0.25;"


def loops(rng):
    """Many nests, one after another or within one more loop."""
    depth, count = rng.randint(1, 3), rng.choice([20, 50, 150, 400])
    nests = "".join(_nest([(0, "5 * n")] * depth, _stencil(rng, depth)) for _ in range(count // depth))
    return [], rng.choice([nests, f"for (int t = 0; t < n; t++) {{\n{nests}}}\n"])


def statements(rng):
    depth = rng.randint(1, 3)
    body = "\n".join(_stencil(rng, depth) for _ in range(rng.choice([30, 100, 500, 1900])))
    return [], _nest([(0, "5 * n")] * depth, body)


def pointers(rng):
    names = [f"p{k}" for k in range(rng.choice([20, 60, 120]))]
    shift = rng.choice(["", " + m", " * m"])
    lines = [f"{name}[i0{shift}] += {rng.choice(names)}[i0 + {rng.randrange(2)}];" for name in names]
    bodies = rng.choice([lines, ["\n".join(lines)]])
    return names, "".join(_nest([(0, "5 * n")], body) for body in bodies)


def conditions(rng):
    depth = rng.randint(2, 4)

    def test():
        return f"{_linear(rng, depth, 5)} {rng.choice(['<', '!=', '=='])} {_linear(rng, depth, 5)} + n"

    lines = (f"if ({test()} || {test()}) {_stencil(rng, depth)}" for _ in range(rng.choice([3, 10, 40])))
    return [], _nest([(0, "4 * n")] * depth, rng.choice(["\n", "\nelse "]).join(lines))


KINDS = (triangles, remainders, loops, triangles, remainders, statements, pointers, conditions)


def case(seed):
    """A source, and a function that makes its arguments."""
    names, body = KINDS[seed % len(KINDS)](random.Random(seed))
    arrays = [f"double {name}[{SIDE}][{SIDE}]" for name in "AB"] + [f"double *{name}" for name in names]

    def arguments():
        rng = np.random.default_rng(seed)
        return [2, 1, *rng.random((2, SIDE, SIDE)), *rng.random((len(names), SIDE))]

    return f"void f(int n, int m, {', '.join(arrays)}) {{\n{body}}}\n", arguments


def _compare(seed, target, seconds, pipe):
    source, arguments = case(seed)
    got, want, start = arguments(), arguments(), time.process_time()
    try:
        with warnings.catch_warnings(action="ignore", category=polymagic.FallbackWarning):
            program = polymagic.compile(source, target=target, threads=2)
            program(*got)
        assert (taken := time.process_time() - start) < seconds, f"the first result took {taken:.1f} s"
        oracle.by_gcc(source)(*want)
        assert list(map(oracle.bits, got)) == list(map(oracle.bits, want)), "the result is not gcc's"
        pipe.send(target == "sim" and oracle.is_parallel(program.last_run))
    except Exception as error:
        pipe.send(repr(error))


def check(seed, targets=oracle.TARGETS, seconds=SECONDS):
    """Each target has a process of its own, so that a hang or an abort is the failure of one seed."""
    context, parallel = multiprocessing.get_context("fork"), False
    for target in targets:
        ours, theirs = context.Pipe()
        process = context.Process(target=_compare, args=(seed, target, seconds, theirs))
        process.start()
        process.join(6 * seconds)
        ended = "it hung" if process.is_alive() else f"the process ended with status {process.exitcode}"
        process.kill()
        process.join()
        answer = ours.recv() if ours.poll() else ended
        kind = KINDS[seed % len(KINDS)].__name__
        assert isinstance(answer, bool), f"seed {seed} ({kind}) on {target}: {answer}"
        parallel |= answer
    return parallel
