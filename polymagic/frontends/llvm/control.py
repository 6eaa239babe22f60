"""Branches and phis as structured code: conditions, loops, and scopes that are left early."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from polymagic.errors import SourceError
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.entry import DEEPEST_LOOPS, MOST_STATEMENTS
from polymagic.frontends.llvm.addresses import Value
from polymagic.frontends.llvm.aggregates import Aggregates
from polymagic.frontends.llvm.flags import flagged_scope
from polymagic.frontends.llvm.graph import Graph, Unfit
from polymagic.frontends.llvm.instructions import Frame, Joined
from polymagic.frontends.llvm.module import Function, Instruction, plain
from polymagic.frontends.llvm.syntax import Operand
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, any_of, op
from polymagic.ir.structure import scope
from polymagic.ir.traverse import assigned, substitute, walk

# A statement of the source is about this many instructions.
_MOST_INSTRUCTIONS = 10 * MOST_STATEMENTS
_LARGEST_TEST = 64


@dataclass
class _Layout:
    """The state of turning one function's blocks into structured code.

    `labels` ends the scope that each block follows, and `repeats` the body of each loop.
    """

    graph: Graph
    end: ir.Label
    result: list[Joined]
    labels: dict[str, ir.Label] = field(default_factory=dict)
    repeats: dict[str, ir.Label] = field(default_factory=dict)
    phis: dict[Instruction, list[Joined]] = field(default_factory=dict)
    # For each loop being written, its ways out: a label, and the edge that goes on from there.
    ways_out: list[tuple[str, list[tuple[ir.Label, str, str]]]] = field(default_factory=list)

    def places(self) -> set[ir.Var]:
        """The variables through which edges pass their values."""
        return {place.var for each in (self.result, *self.phis.values()) for place in each}


class Control(Aggregates):
    _count = 0

    @contextmanager
    def at(self, line: int) -> Iterator[None]:
        outer, self.span = self.span, self.module.span(line)
        try:
            yield
        except Refusal as refused:
            raise SourceError(refused.cause, self.span, self.module.text, refused.hint) from None
        self.span = outer

    def _apart(self, emit: Callable[[], None]) -> ir.Block:
        with self.apart() as code:
            emit()
        return tuple(code)

    def inline(self, function: Function, operands: Sequence[Operand], call: Instruction) -> list[Value]:
        if any(frame.function is function for frame in self.frames):
            raise Refusal(
                f"`{function.name}` is recursive, and recursion is not supported", "Write it as a loop."
            )
        if [each.type for each in self.module.parameters(function)] != [each.type for each in operands]:
            raise Refusal("variable arguments, and arguments of other types than declared, are not supported")
        args = [self.value_or_nowhere(leaf) for each in operands for leaf in each.leaves]
        return self.body(function, args, (*self.frame.path, call))

    def body(self, function: Function, args: Sequence[Value], path: tuple[Instruction, ...]) -> list[Value]:
        """Emit a function's code for the leaves of its arguments, and give those of its result."""
        self.frames.append(Frame(function, path))
        parameters = [leaf for each in self.module.parameters(function) for leaf in each.leaves]
        for each, value in zip(parameters, args, strict=True):
            self.frame.values[each.word] = value
            if each.byval:
                copy = self.copied(("byval", each.word), plain(each.word), self.pointer(each), each.byval)
                self.frame.values[each.word] = copy
        blocks = function.blocks
        traps = {label for label, block in blocks.items() if block.instructions[-1].opcode == "unreachable"}
        successors = {
            label: [s for s in block.successors if s not in traps] for label, block in blocks.items()
        }
        try:
            graph = Graph(successors, next(iter(blocks)))
        except Unfit as error:
            with self.at(blocks[error.args[0]].instructions[-1].line):
                raise Refusal(error.args[1]) from None
        tokens = self.module.tokens(function.header)
        tokens.flags()
        type = tokens.type()
        leaves = [] if type.kind == "void" else type.leaves
        result = [self.joined(("result", k), function.name[1:], leaf) for k, (_, leaf) in enumerate(leaves)]
        layout = _Layout(graph, ir.Label("return"), result)
        code = self._apart(lambda: self._block(layout, graph.order[0]))
        self.code += flagged_scope(layout.end, code, layout.places())
        self.frames.pop()
        return [self.get(place) for place in result]

    def _followed(self, layout: _Layout, emit: Callable[[], None], followers: Sequence[str]) -> None:
        """Emit some code, and after it the blocks that it branches to by leaving a scope."""
        layout.labels |= {label: ir.Label(label[1:]) for label in followers}
        code = self._apart(emit)
        for label in followers:
            code = flagged_scope(layout.labels[label], code, layout.places()) + self._apart(
                partial(self._block, layout, label)
            )
        self.code += code

    def _block(self, layout: _Layout, label: str) -> None:
        if label in layout.graph.loops:
            self._followed(layout, lambda: self._loop(layout, label), layout.graph.sequels[label])
        else:
            self._followed(layout, lambda: self._straight(layout, label), layout.graph.followers[label])

    def _loop(self, layout: _Layout, header: str) -> None:
        *instructions, last = self.frame.function.blocks[header].instructions
        self.depth += 1
        if self.depth > DEEPEST_LOOPS:
            with self.at(last.line):
                raise Refusal(f"past the limit of {DEEPEST_LOOPS} nested loops")
        layout.repeats[header] = again = ir.Label("next")
        layout.ways_out.append((header, []))
        body = self._apart(
            lambda: self._followed(
                layout, lambda: self._straight(layout, header), layout.graph.followers[header]
            )
        )
        ways = layout.ways_out.pop()[1]
        self.depth -= 1
        origin = ", ".join(filter(None, [f"block {self.module.block_name(last)}", last.origin]))
        phis = [each for each in instructions if each.opcode == "phi"]
        counter = min(phis, key=partial(self._unlike_a_counter, layout.graph.loops[header]), default=None)
        name = self.module.spelling(counter) if counter else self.module.block_name(last)
        source = ir.SourceLoop(name, self.module.span(last.line), origin=origin)
        code, normal = _tested(
            flagged_scope(again, body, layout.places()), [label for label, _, _ in ways], source
        )
        # The way out that the loop's own test takes comes first, straight after the loop.
        for label, start, target in sorted(ways, key=lambda way: way[0] is not normal):
            onward = self._apart(partial(self._edge, layout, start, target))
            code = (code if label is normal else scope(label, code)) + onward
        self.code += code

    def _unlike_a_counter(self, blocks: set[str], phi: Instruction) -> tuple[bool, bool]:
        stepped = re.compile(rf"(\w+ )*(i\d+|\S+ ptr) {re.escape(phi.result)}, (i\d+ )?-?\d+$")
        inside = (each for label in blocks for each in self.frame.function.blocks[label].instructions)
        counts = any(each.opcode in ("add", "getelementptr") and stepped.match(each.text) for each in inside)
        return not counts, not phi.text.startswith("i")

    def _straight(self, layout: _Layout, label: str) -> None:
        *instructions, last = self.frame.function.blocks[label].instructions
        if last.opcode == "unreachable":  # what comes before it is a call that aborts
            instructions = []
        for instruction in instructions:
            with self.at(instruction.line):
                self._count += 1
                if self._count > _MOST_INSTRUCTIONS:
                    raise Refusal(f"past the limit of {_MOST_INSTRUCTIONS:,} instructions after inlining")
                if instruction.opcode == "phi":
                    for leaf, place in zip(self._phis(instruction), layout.phis[instruction], strict=True):
                        self.define(leaf, self.get(place))
                else:
                    self.instruction(instruction)
        with self.at(last.line):
            self._terminator(layout, label, last)

    def _terminator(self, layout: _Layout, label: str, last: Instruction) -> None:
        tokens, targets = self.module.tokens(last.text), self.frame.function.blocks[label].successors
        tests: dict[str, list[ir.Expr]] = {}
        match last.opcode:
            case "ret" if layout.result:
                for place, leaf in zip(layout.result, tokens.operand().leaves, strict=True):
                    self.put(place, leaf)
            case "br" if len(targets) > 1:
                tests[targets.pop(0)] = [self.number(tokens.operand())]
            case "switch":
                subject = tokens.operand()
                for number, target in zip(
                    re.findall(r"i\d+ (\S+), label", last.text.partition("[")[2]), targets[1:], strict=True
                ):
                    tests.setdefault(target, []).append(
                        op("eq", self.number(subject), self.number(Operand(subject.type, number)))
                    )
            case "unreachable":
                self._trap(FALSE)
            case "ret" | "br":
                pass
            case _:
                raise Refusal(
                    f"`{last.opcode}` is not supported", "Compile without exceptions and computed jumps."
                )
        if not targets:
            return self.code.append(ir.Leave(layout.end))
        tests.pop(targets[0], None)
        ways = [(any_of(each), target) for target, each in tests.items()]
        ways.append((op("not", any_of(cond for cond, _ in ways)), targets[0]))
        for cond, target in ways:
            if target not in layout.graph.successors[label]:
                self._trap(op("not", cond))
        ways = [way for way in ways if way[1] in layout.graph.successors[label]]
        blocks = [self._apart(partial(self._edge, layout, label, target)) for _, target in ways]
        code = blocks.pop() if blocks else (ir.Leave(layout.end),)
        for (cond, _), block in reversed(list(zip(ways, blocks, strict=False))):
            code = (ir.If(cond, block, code),)
        self.code += code

    def _trap(self, holds: ir.Expr) -> None:
        self.code.append(ir.Check(holds, RuntimeError, "the code reached `unreachable`", self.span))

    def _edge(self, layout: _Layout, start: str, target: str) -> None:
        if layout.ways_out and target not in layout.graph.loops[layout.ways_out[-1][0]]:
            layout.ways_out[-1][1].append((label := ir.Label("done"), start, target))
            return self.code.append(ir.Leave(label))
        for phi in self.frame.function.blocks[target].instructions:
            if phi.opcode == "phi":
                with self.at(phi.line):
                    self._feed(layout, phi, start)
        if target in layout.repeats and start in layout.graph.loops[target]:
            self.code.append(ir.Leave(layout.repeats[target]))
        elif target in layout.labels:
            self.code.append(ir.Leave(layout.labels[target]))
        else:
            self._block(layout, target)

    def _phis(self, phi: Instruction) -> list[Instruction]:
        """A phi for each scalar in a phi's value."""
        tokens = self.module.tokens(phi.text)
        tokens.flags()
        type = tokens.type()
        return [phi.leaf(k) for k in range(len(type.leaves))] if type.is_compound else [phi]

    def _feed(self, layout: _Layout, phi: Instruction, start: str) -> None:
        tokens = self.module.tokens(phi.text)
        tokens.flags()
        type = tokens.type()
        if phi not in layout.phis:
            layout.phis[phi] = [
                self.joined(leaf, self.module.spelling(leaf), leaf.own_type(type)) for leaf in self._phis(phi)
            ]
        while tokens.accept("["):
            operand, source, _, _ = tokens.operand(type), tokens.take(), tokens.take(), tokens.accept(",")
            if source == start:
                for place, leaf in zip(layout.phis[phi], operand.leaves, strict=True):
                    self.put(place, leaf)
                return


def _tests(
    body: ir.Block, ways: Sequence[ir.Label]
) -> Iterator[tuple[ir.Block, ir.Expr, ir.Label, ir.Block]]:
    """Each test that every iteration makes: the code before it, itself, its way out, and the rest."""
    before: ir.Block = ()
    while body:
        stmt, body = body[0], body[1:]
        if isinstance(stmt, ir.If):
            for cond, going, leaving in (
                (stmt.cond, stmt.then, stmt.orelse),
                (op("not", stmt.cond), stmt.orelse, stmt.then),
            ):
                if len(leaving) == 1 and isinstance(leaving[0], ir.Leave) and leaving[0].label in ways:
                    yield before, cond, leaving[0].label, (body := going + body)
                    stmt = ir.If(op("not", cond), leaving)
                    break
        before += (stmt,)


def _from_phis(feeds: ir.Block) -> Iterator[ir.Assign]:
    """Yield the assignments that recover, after a loop, the values that fed its phis.

    Once a loop has ended, a value that fed a phi can be had from that phi. So a total is one variable.
    """
    for k, stmt in enumerate(feeds):
        match stmt:
            case ir.Assign(phi, ir.Var() as value) if value not in assigned(feeds) and phi not in assigned(
                feeds[k + 1 :]
            ):
                yield ir.Assign(value, phi)


def _tested(
    body: ir.Block, ways: Sequence[ir.Label], source: ir.SourceLoop
) -> tuple[ir.Block, ir.Label | None]:
    """Turn an endless loop into one that tests at its top or bottom, and give the way out that this replaces.

    Of two such tests, the one that does not load is the more likely to be the counter's.
    """
    forms: list[tuple[bool, ir.Block, ir.Label]] = []
    for before, cond, label, rest in _tests(body, ways):
        assigns = [stmt for stmt in before if isinstance(stmt, ir.Assign)]
        test, small = cond, True
        for stmt in reversed(assigns):
            if small := small and len(list(walk(test))) <= _LARGEST_TEST:
                test = substitute(test, {stmt.var: stmt.value})
        loads = any(isinstance(node, ir.Load) for node in walk(test))
        # Setting the phis for an iteration that never comes does no harm.
        if all(
            isinstance(s, ir.Rebind) or (isinstance(s, ir.Assign) and isinstance(s.value, ir.Var | ir.Const))
            for s in rest
        ):
            loop = ir.While(cond, before + rest, source, once=True)
            forms.append((loads, (loop, *_from_phis(rest)), label))
        elif small and len(assigns) == len(before):
            again = (ir.Assign(stmt.var, stmt.value, stmt.span) for stmt in assigns)
            forms.append((loads, (ir.While(test, before + rest, source), *again), label))
    if not forms:
        return (ir.While(TRUE, body, source),), None
    return min(forms, key=lambda form: form[0])[1:]
