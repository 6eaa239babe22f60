"""`Program.tune`: a search of schedules within a budget, whose winner has to beat the default afresh."""

from __future__ import annotations

import dataclasses
import functools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import Any, TypeVar

from polymagic.codegen.llvm.backend import COMPILING
from polymagic.compiled import offload
from polymagic.compiled.function import CompiledFunction
from polymagic.errors import ScheduleError
from polymagic.options import DEVICE_TARGETS
from polymagic.schedule.steps import parse, text
from polymagic.timing import hardware, jobs
from polymagic.timing.progress import progress_bar
from polymagic.timing.results import Result
from polymagic.timing.rounds import Method, measure
from polymagic.timing.runners import CallArguments, ProgramRunner
from polymagic.timing.sweep import empty_timings, sizes_in_words
from polymagic.timing.timings import Timings
from polymagic.tuning.ranking import Ranking
from polymagic.tuning.space import Point, Space
from polymagic.tuning.space import space as default_space
from polymagic.tuning.tunable import TunableFunction

Tuned = TypeVar("Tuned", bound=TunableFunction)
# A point of a space, or the text of one of its alternatives.
Candidate = Point | str

DEFAULT, SEARCH, FINAL = "default", "search", "final"
# A candidate gets one call if that takes this many times the best so far, and is stopped at `_HOPELESS`.
_SLOW, _HOPELESS = 1.6, 4.0
_ROUNDS, _MOST_ROUNDS, _FINALISTS, _FINAL_ROUNDS = 4, 9, 4, (7, 61)
# The final's least share of the budget, and the most of the search's time that goes to the cost model.
_FINAL_SHARE, _MODEL_SHARE = 0.12, 0.3
# What changes nothing in the model often changes nothing at all, so it waits behind small expected losses.
_UNCHANGED = 1.05
# A winner must be this much faster than the default, and in this share of the final's rounds.
_GAIN, _WINS = 0.02, 0.75
_IN_FLIGHT = 8


def trial(default: CompiledFunction, schedule: str, given: CallArguments, best: float) -> Result | str:
    """Time one candidate in turns with the default and check its result, or say why it is refused.

    `best` is the least time so far, as a share of the default's.
    """
    machine = hardware.this_machine()
    base = ProgramRunner(default, given, Result(DEFAULT, SEARCH, machine))
    own = ProgramRunner(default.apart(schedule=schedule), given, Result(schedule, SEARCH, machine))
    with own.reporting():
        try:
            own.prepare()
        except ScheduleError as error:
            return str(error)
        base.prepare()
        if own.result.target in DEVICE_TARGETS:  # the first call compiles
            base.call(math.inf), own.call(Method.limit)
        expected = base.sample(math.inf)
        limit = _HOPELESS * expected.seconds + 0.05
        own.check(own.sample(limit), expected.outcome(), None)
        for done in range(1, _MOST_ROUNDS + 1):
            own.result.relative = share = min(_seconds(own.result)) / min(_seconds(base.result))
            # A lucky time would mislead the rest of the search, so a new best has to keep its lead.
            wanted = 1 if share > _SLOW * best else _MOST_ROUNDS if share < best else _ROUNDS
            if own.result.status != "ok" or done >= wanted:
                break
            for each in (own, base) if done % 2 else (base, own):
                each.sample(limit if each is own else math.inf)
    return own.result


def _seconds(result: Result) -> list[float]:
    """The samples to compare: the kernels' time on a GPU, or else the whole call's.

    A schedule changes a GPU's kernels, and the copies around them would only add noise.
    """
    return result.gpu_samples or result.samples


def leaders(results: Sequence[Result], most: int) -> list[str]:
    """The fastest schedules with distinct code, among those that may be faster than the default."""
    hopeful = [r for r in results if r.counts and r.relative and r.relative < 1 + _GAIN]
    distinct: dict[str | None, str] = {}
    for result in sorted(hopeful, key=lambda result: result.relative or 1):
        distinct.setdefault(result.code_sha256, result.contender)
    return list(distinct.values())[:most]


def final(
    default: CompiledFunction, schedules: Sequence[str], given: CallArguments, rounds: int
) -> list[Result]:
    """Time the default and the finalists afresh, in the same rounds.

    The default comes first. Each `relative` is the median over the rounds.
    """
    contenders = {DEFAULT: default} | {each: default.apart(schedule=each) for each in schedules}
    method = Method(repeats=rounds, limit=math.inf, check_limit=math.inf, ceilings=False)
    measure(results := list[Result](), default, contenders, given, FINAL, method)
    for result in results:
        if result.counts and results[0].counts:
            result.relative = statistics.median(_ratios(result, results[0]))
    return results


def _ratios(result: Result, default: Result) -> list[float]:
    return [own / base for own, base in zip(_seconds(result), _seconds(default), strict=False)]


def winner(results: Sequence[Result]) -> Result:
    """The fastest finalist that clearly beat the default, or else the default."""
    clear = [
        result
        for result in results
        if result.relative
        and result.relative < 1 - _GAIN
        and statistics.mean(ratio < 1 for ratio in _ratios(result, results[0])) >= _WINS
    ]
    return min(clear, key=lambda result: result.relative or 1, default=results[0])


def proposals(
    space: Space, scores: Mapping[Point, float], modelled: Mapping[Point, float]
) -> Iterator[Point | None]:
    """Propose each point at most once: the most promising neighbour of the best that has any left.

    A setting is taken to multiply the time by a factor of its own. Until that has been measured, it comes
    from what was `modelled` for the default with only that setting changed. None says that there is no point
    to propose until another has its score.
    """
    expected = {_change(space.default, point): _expected(share) for point, share in modelled.items()}
    measured = dict.fromkeys(enumerate(space.default), 1.0)
    seen, awaited = {space.default}, dict[Point, Point]()

    def promise(base: Point, point: Point) -> float:
        knob, setting = _change(base, point)
        factors = measured if (knob, setting) in measured else expected
        return factors.get((knob, setting), 1) / factors.get((knob, base[knob]), 1)

    while True:
        for point in [each for each in awaited if each in scores]:
            knob, setting = _change(base := awaited.pop(point), point)
            if setting:
                ratio = min(scores[point], _HOPELESS) / min(scores[base], _HOPELESS)
                measured[knob, setting] = measured.get((knob, base[knob]), 1) * ratio
        for base in sorted(scores, key=scores.__getitem__):
            if choices := [each for each in space.neighbours(base) if each not in seen]:
                seen.add(point := min(choices, key=functools.partial(promise, base)))
                awaited[point] = base
                yield point
                break
        else:
            yield None


def _change(base: Point, neighbour: Point) -> tuple[int, int]:
    """The knob in which a point's neighbour differs from it, with its setting there."""
    return next((knob, setting) for knob, setting in enumerate(neighbour) if setting != base[knob])


def _expected(modelled: float) -> float:
    """The score to expect from a modelled one. The model is rough, so it is believed only by half."""
    return _UNCHANGED if math.isclose(modelled, 1, rel_tol=1e-3) else min(math.sqrt(modelled), _HOPELESS)


def search(
    program: Tuned,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    budget: float = 60.0,
    space: Space | Sequence[str] | None = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> Tuned:
    """Return the program under the fastest schedule that a search finds within the budget.

    An interrupt ends the search and goes on to the final. A second one keeps the default.
    """
    if not (isinstance(budget, int | float) and 0 < budget < math.inf):
        raise ValueError(f"the budget must be a number of seconds above zero, not {budget!r}")
    if program.is_by_hand:
        raise ScheduleError(f"`{program.name}` is written by hand for a GPU, so it has no schedule to tune")
    if (target := program.options.target) in ("sim", "serial"):
        why = "its time says nothing of a GPU's" if target == "sim" else "it keeps the source's order"
        raise ValueError(f'"{target}" cannot be tuned, since {why}; use the target "cpu", "cuda" or "opencl"')
    if program.runs_in_place(args, kwargs):
        raise ValueError(
            f"`{program.name}` cannot be tuned, since some of it runs in Python; "
            "move its loops to a function of their own, and tune that"
        )
    start, given = time.monotonic(), CallArguments(args, kwargs)
    claims = text(step for step in parse(program.schedule) if step.verb == "assume_parallel")
    default = program.using(schedule=claims or None)
    bound = default.bind(args, kwargs)
    target = default.prepare(*bound).run.target if target == "auto" else target
    default = default.using(target=target)
    listed = not isinstance(space, Space | None)
    if space is None:
        with COMPILING:
            pipeline, arguments = default.bind(args, kwargs)
            space = default_space(pipeline, target, arguments)
    elif not isinstance(space, Space):
        space = Space({"schedule": ["", *filter(None, [space] if isinstance(space, str) else space)]})
    for settings in (*space.knobs.values(), space.alternatives):
        list(map(parse, settings))
    timings = empty_timings(program, {"budget": budget, "space": dict(space.knobs)})
    timings.settings["sizes"] = sizes_in_words(default, args, kwargs)

    def run(job: Callable[[], Any]) -> Future[Any]:
        if executor:
            return jobs.submit(executor, job)
        (done := Future[Any]()).set_result(job())
        return done

    # Arguments on which the default fails raise here, and not once for each candidate.
    call_seconds = run(functools.partial(_one_call, default, given)).result()
    reserve = max(_FINAL_SHARE * budget, min(budget / 2, (_FINALISTS + 1) * _FINAL_ROUNDS[0] * call_seconds))
    walk = _Search(default, given, space, timings, start, budget - reserve)
    with progress_bar(budget, f"tuning {program.name}", progress) as bar:
        walk.run(run, _IN_FLIGHT if executor else 1, bar)
        bar.set_postfix_str("timing the best again")
        own = [program.schedule] if program.schedule != default.schedule else []
        finalists = list(dict.fromkeys([*own, *leaders(timings.results, _FINALISTS)]))
        rounds = int(reserve / (len(finalists) + 1) / call_seconds) if finalists else 0
        job = functools.partial(
            final, default, finalists, given, min(max(rounds, _FINAL_ROUNDS[0]), _FINAL_ROUNDS[1])
        )
        try:
            timings.results += (results := run(job).result())
            best = winner(results)
        except KeyboardInterrupt:
            best = Result(DEFAULT, FINAL, hardware.this_machine())
            timings.notes.append("the final was interrupted")
    schedule = claims if best.contender == DEFAULT else best.contender
    gain = f"`{schedule}` is {1 / (best.relative or 1):.2f} times as fast as the default"
    verdict = "none is clearly faster than the default" if best.contender == DEFAULT else gain
    tried = f"tried {walk.tried:,} of {space.size - 1:,} schedules on {target}"
    refused = f", of which {len(walk.refusals):,} could not be applied" if walk.refusals else ""
    timings.notes += [*(walk.refusals if listed else []), f"{tried}{refused}: {verdict}"]
    timings.settings["chosen"] = best.contender
    # With a GPU at hand, `auto` might take a schedule that was tuned for one target to the other.
    has_gpu = offload.gpus(program.options)
    tuned = program.using(schedule=schedule or None, target=target if has_gpu else program.options.target)
    tuned.tuning = timings
    return tuned


def _one_call(default: CompiledFunction, given: CallArguments) -> float:
    """Measure the seconds that one call of the default takes, with its copies.

    It must give what `serial` does, so that its result can stand for that in the check of each candidate.
    """
    base = ProgramRunner(default, given, Result(DEFAULT, SEARCH, hardware.this_machine()))
    base.prepare()
    first = base.call(math.inf)
    if base.result.status != "ok":
        raise ValueError(f"no schedule applies to these arguments: {base.result.note}")
    in_order = default.using(target="serial", fast_math=False, schedule=None)
    serial = ProgramRunner(in_order, given, Result("serial", SEARCH, base.result.machine))
    serial.prepare()
    base.check(first, serial.call(math.inf).outcome(), None)
    if base.result.status != "ok":
        raise ValueError(
            f"there is nothing to tune, since the default differs from `serial`: {base.result.note}"
        )
    start = time.perf_counter()
    base.call(math.inf)
    return time.perf_counter() - start


@dataclasses.dataclass
class _Search:
    """The state of a search, which tries candidates until its time is spent.

    `scores` are times as shares of the default's on the same machine, or infinite.
    """

    default: CompiledFunction
    given: CallArguments
    space: Space
    timings: Timings
    start: float
    seconds: float

    def __post_init__(self) -> None:
        self.scores: dict[Point, float] = {self.space.default: 1.0}
        self.refusals: list[str] = []
        self.tried, self._best = 0, 1.0

    def _spent(self) -> float:
        return time.monotonic() - self.start

    def _schedule(self, candidate: Candidate) -> str:
        own = candidate if isinstance(candidate, str) else self.space.text(candidate)
        return text(parse(f"{self.default.schedule}; {own}"))

    def _modelled(self) -> dict[Candidate, float]:
        """Model the alternatives and the default's neighbours, nearest first, while there is time."""
        ranking, found = Ranking(self.default, self.given), {}
        end = self._spent() + _MODEL_SHARE * (self.seconds - self._spent())
        points: list[Point] = sorted(self.space.neighbours(self.space.default), key=sum)
        candidates: list[Candidate] = [*self.space.alternatives, *points]
        for candidate in candidates:
            if self._spent() >= end:
                break
            found[candidate] = ranking.share(self._schedule(candidate))
        return found

    def _candidates(self) -> Iterator[Candidate | None]:
        """An alternative comes first unless the model expects it to be slow. Then it waits for a pause."""
        modelled = self._modelled()
        slow = [each for each in self.space.alternatives if modelled.get(each, 1) > _SLOW]
        yield from (each for each in self.space.alternatives if each not in slow)
        neighbours = {each: share for each, share in modelled.items() if not isinstance(each, str)}
        for point in proposals(self.space, self.scores, neighbours):
            yield slow.pop(0) if point is None and slow else point

    def run(self, submit: Callable[[Callable[[], Any]], Future[Any]], width: int, bar: Any) -> None:
        candidates = self._candidates()
        pending: dict[Future[Result | str], Candidate] = {}
        try:
            while self._spent() < self.seconds:
                if len(pending) < width and (candidate := next(candidates)) is not None:
                    job = functools.partial(
                        trial, self.default, self._schedule(candidate), self.given, self._best
                    )
                    pending[submit(job)] = candidate
                    if len(pending) < width:
                        continue
                if not pending:
                    break
                for future in wait(pending, max(0, self.seconds - self._spent()), FIRST_COMPLETED).done:
                    self._record(pending.pop(future), future)
                bar.update(min(self._spent(), bar.total) - bar.n)
        except KeyboardInterrupt:
            self.timings.notes.append("the search was interrupted")
        for future in pending:
            future.cancel()

    def _record(self, candidate: Candidate, future: Future[Result | str]) -> None:
        score, schedule = math.inf, self._schedule(candidate)
        if error := future.exception():
            self.timings.notes.append(f"`{schedule}` was lost: {type(error).__name__}: {error}")
        elif isinstance(result := future.result(), str):
            self.refusals.append(f"`{schedule}` was refused: {result}")
        else:
            self.timings.results.append(result)
            if result.counts and result.relative:
                score = result.relative
        self.tried, self._best = self.tried + 1, min(self._best, score)
        if not isinstance(candidate, str):
            self.scores[candidate] = score
