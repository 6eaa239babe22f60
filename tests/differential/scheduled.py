"""Random schedules on random nests, against gcc. A step that is refused is left out."""

import contextlib

import polymagic

from . import ordered, tiled

ATTEMPTS = 8


def random_step(rng, loops):
    names = [name for loop in loops for name in (loop.label, loop.name)]
    a, b, *more = rng.sample(names * 2, 3)
    a += "_tile" * (rng.random() < 0.1)
    some = list(dict.fromkeys([a, b, *more][: rng.randint(1, 3)]))

    def each(*values):
        return ", ".join(f"{name}={rng.choice(values)}" for name in some)

    side = rng.choice([4, 8, 16])
    return rng.choice(
        [f"interchange({a}, {b})"] * 3
        + [f"skew({a}, {b}, {rng.choice([1, 1, 2, -1])})"] * 2
        + [f"tile({each(1, 3, 8, 16, 32, 100)})", f"tile({each(side)})"] * 2
        + [f"reverse({a})", f"fuse({a})", f"fuse({a}, {b})", f"distribute({a})", f"unroll({each(1, 2, 4)})"]
        + [f"block({each(1, 4, 7, 16, 32)})", f"per_thread({each(1, 2, 3, 4, 6, 8)})"] * 2
        + [f"bind({a}={rng.choice('xxyz')})", f"{rng.choice(['stage', 'unstage'])}({rng.choice('ABCx')})"]
    )


class Writer(ordered.Writer):
    def code(self):
        return super().code() if self.rng.random() < 0.3 else tiled.Writer.code(self)

    def compiled(self, source):
        program = super().compiled(source)
        loops = program.plan().loops
        for _ in range(ATTEMPTS):
            with contextlib.suppress(polymagic.ScheduleError):
                longer = program.using(schedule=f"{program.schedule}; {random_step(self.rng, loops)}")
                longer.using(target="sim").plan()
                program = longer
        return program


def check(seed, targets=("cpu", "sim")):
    return tiled.check(seed, targets, Writer)
