"""C statements, and calls of the cell's own functions, which are inlined."""

from __future__ import annotations

from polymagic.frontends.c import jumps
from polymagic.frontends.c.declarations import Declarations
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.values import Value
from polymagic.frontends.c.variables import Frame
from polymagic.frontends.entry import DEEPEST_LOOPS, MOST_STATEMENTS
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, const, op
from polymagic.ir.structure import scope
from polymagic.ir.traverse import by_age, exits, may_fail, substitute
from polymagic.ir.types import BOOL, I32

_LABELS = ("CASE_STMT", "DEFAULT_STMT")


class Statements(Declarations):
    # Whether a jump may pass over a declaration.
    may_skip = False

    def statement(self, node: Node) -> None:
        if node.kind not in ("COMPOUND_STMT", "NULL_STMT"):
            self.count_statement(node)
        with self.reporting():
            self._statement(node)

    def statements(self, nodes: list[Node]) -> None:
        """Emit the statements of a block, with the jumps to their labels."""
        if not any(node.kind == "LABEL_STMT" for node in nodes):
            for node in nodes:
                self.statement(node)
            return
        parts: list[ir.Block] = []
        labels: dict[ir.Label, tuple[int, ir.SourceLoop]] = {}
        loops, self.may_skip = self.loops, True
        for node in nodes:
            while node.kind == "LABEL_STMT":
                labels[self._label(node.name)] = len(parts), ir.SourceLoop(node.name, self.unit.span(node))
                self.loops += (
                    (ir.Label(node.name),) if node.name in self.unit.uses(self.frame.function).loops else ()
                )
                node = node.children[-1]
            parts.append(self._block(node))
        self.loops = loops
        self.code += jumps.structured(parts, labels)

    def _label(self, name: str) -> ir.Label:
        return self.frame.labels.setdefault(name, ir.Label(name))

    def _test(self, node: Node) -> ir.Expr:
        """A condition. If it is refused, what it governs is still read."""
        with self.reporting():
            return self.condition(node)
        return ir.Var("refused", BOOL)

    def _statement(self, node: Node) -> None:
        match node.kind:
            case "COMPOUND_STMT":
                with self.scope():
                    self.statements(node.children)
            case "DECL_STMT":
                for child in node.children:
                    with self.reporting():
                        self.declaration(child)
            case "IF_STMT":
                cond, sides = self._test(node.children[0]), node.children[1:]
                if isinstance(cond, ir.Const):
                    self.statements(sides[:1] if cond.value else sides[1:])
                else:
                    self.code.append(ir.If(cond, *map(self._block, sides)))
            case "GOTO_STMT":
                self.frame.jumps.setdefault(label := self._label(node.children[0].name), node)
                self.code.append(ir.Leave(label))
            case "LABEL_STMT":
                self.statements([node])
            case "FOR_STMT" | "WHILE_STMT" | "DO_STMT":
                with self.scope():
                    self._loop(node)
            case "SWITCH_STMT":
                with self.scope():
                    self._switch(node)
            case "BREAK_STMT":
                self.code.append(ir.Leave(self.frame.breaks[-1]))
            case "CONTINUE_STMT":
                self.code.append(ir.Leave(self.frame.continues[-1]))
            case "RETURN_STMT":
                value = self.value(node.children[0]) if node.children else None
                if self.frame.result is not None and value is not None:
                    self.write(self.frame.result, value, node)
                self.code.append(ir.Leave(self.frame.end))
            case "UNEXPOSED_STMT" | "NULL_STMT":  # the first is `#pragma unroll` and its kin
                for child in node.children[-1:]:
                    self.statement(child)
            case _ if node.is_expression:
                self.effect(node)
            case _:
                raise self.unsupported(node)

    def _block(self, node: Node) -> ir.Block:
        with self.apart() as code:
            self.statement(node)
        return tuple(code)

    def _loop(self, node: Node) -> None:
        if sum(len(frame.continues) for frame in self.frames) >= DEEPEST_LOOPS:
            raise self.unit.error(node, f"past the limit of {DEEPEST_LOOPS} nested loops")
        test: Node | None
        start, test, step, inside = None, node.children[0], None, node.children[-1]
        if node.kind == "FOR_STMT":
            start, test, step = self.unit.clauses(self.frame.function, node)
        elif node.kind == "DO_STMT":
            inside, test = node.children
        if start is not None:
            self.statement(start)
        end, again = ir.Label("done"), ir.Label("next")
        self.loops += (again,)
        with self.apart() as effects:
            cond = TRUE if test is None else self._test(test)
        self.frame.breaks.append(end)
        self.frame.continues.append(again)
        with self.apart() as body:
            body += scope(again, self._block(inside))
            if step is not None:
                with self.reporting():
                    self.effect(step)
        self.frame.breaks.pop()
        self.frame.continues.pop()
        self.check_row_lengths(again, (*effects, *body))

        names = [n.changed_name for clause in (step, test) if clause for n in clause.walk()]
        keyword = node.kind.removesuffix("_STMT").lower()
        hidden = bool(node.cursor.location.is_in_system_header)
        name = next((n.name for n in names if n), keyword) if keyword == "for" else keyword
        source = ir.SourceLoop(name, self.unit.span(node), hidden)
        leave = ir.If(op("not", cond), (ir.Leave(end),))
        loop: ir.Block
        node_kind = node.kind
        match cond, effects, body:
            case ir.Const(1), [], [ir.If(test_first, (ir.Leave(label),), ()), *rest] if label is end:
                cond, body, node_kind = op("not", test_first), rest, "WHILE_STMT"
        if node_kind == "DO_STMT" and cond == FALSE and not effects:  # a macro's `do ... while (0)`
            loop = tuple(body)
        elif node_kind == "DO_STMT":
            if effects:  # the test may read what they declare
                effects.append(ir.Assign(flag := ir.Var(ir.Coined("again"), BOOL), cond))
                cond = flag
            loop = (ir.While(cond, (*body, *effects), source, once=True),)
        elif (
            len(effects) <= 4
            and all(isinstance(e, ir.Assign) for e in effects)
            and not may_fail(tuple(effects))
        ):
            # As in `while (n--)`: the test looks ahead, and its effects follow whichever way it goes.
            for effect in reversed(effects):
                assert isinstance(effect, ir.Assign)
                cond = substitute(cond, {effect.var: effect.value})
            last = [ir.Assign(e.var, e.value, e.span) for e in effects if isinstance(e, ir.Assign)]
            loop = (ir.While(cond, (*effects, *body), source), *last)
        else:
            loop = (ir.While(TRUE, (*effects, leave, *body), source),)
        self.code += scope(end, loop)

    def _switch(self, node: Node) -> None:
        """Emit a `switch` as a series of conditions.

        Number the labels in order. A part runs if the label that matches is not a later one.
        """
        subject, inside = node.children
        value = self.saved(self.arithmetic(subject), "subject", subject)
        entry, end = ir.Var(ir.Coined("entry"), I32), ir.Label("done")
        parts: list[list[ir.Stmt]] = [[]]
        tests: list[ir.Stmt] = []
        default = None
        self.frame.breaks.append(end)
        for child in inside.children if inside.kind == "COMPOUND_STMT" else [inside]:
            while child.kind in _LABELS:
                *limits, child = child.children
                if limits:
                    low, high = (
                        const(limit.constant() or 0, value.type) for limit in (limits[0], limits[-1])
                    )
                    hit = (
                        op("eq", value, low)
                        if low == high
                        else op("and", op("le", low, value), op("le", value, high))
                    )
                    tests.append(ir.If(hit, (ir.Assign(entry, const(len(parts), I32)),)))
                else:
                    default = len(parts)
                parts.append([])
            self.may_skip |= child.kind == "DECL_STMT"
            parts[-1] += self._block(child)
        self.frame.breaks.pop()
        self.code += [ir.Assign(entry, const(default or len(parts), I32)), *tests]
        guarded = (ir.If(op("le", entry, k), tuple(part)) for k, part in enumerate(parts) if k and part)
        self.code += scope(end, tuple(guarded))

    def enter(self, function: Node, path: tuple[object, ...]) -> None:
        self.unit.raise_errors_in(function)
        if self.unit.uses(function).too_long:
            self.count_statement(function, MOST_STATEMENTS + 1)
        self.frames.append(Frame(function, path, ir.Label("return")))

    def body(self) -> None:
        """Emit the function that was entered last. Its parameters are already bound."""
        if isinstance(result := self.frame.result, ir.Var):
            self.code.append(ir.Assign(result, const(0, result.type)))
        with self.apart() as code:
            self.statements(self.frame.function.children[-1].children)
        for label in by_age(exits(tuple(code)) & self.frame.jumps.keys()) if self.frame.jumps else ():
            cause = "a `goto` into a block or a `case` from outside it is not supported"
            self.errors.append(self.unit.error(self.frame.jumps[label], cause, "Move the label out."))
        self.code += scope(self.frame.end, tuple(code))

    def inline(self, function: Node, args: list[Value], call: Node) -> Value:
        if any(frame.function is function for frame in self.frames):
            cause = f"`{function.name}` is recursive, and recursion is not supported"
            raise self.unit.error(call, cause, "Write it as a loop.")
        parameters = [child for child in function.children if child.kind == "PARM_DECL"]
        is_variadic = len(args) > len(parameters) > 0 and function.is_variadic
        if len(parameters) != len(args) and not is_variadic:
            raise self.unit.error(
                call, f"`{function.name}` has {len(parameters)} parameters, but gets {len(args)}"
            )
        self.count_statement(call)
        result = self.result_of(call, function.name, function.cursor.result_type.get_canonical())
        self.enter(function, (*self.frame.path, call.key))
        self.frame.result = result
        self.frame.further = [self.kept(each, call) for each in args[len(parameters) :]]
        caller, self.unit.caller = self.unit.caller, self.unit.span(call)
        try:
            with self.scope():
                for parameter, value in zip(parameters, args, strict=False):
                    self.bind(parameter, value)
                self.body()
        finally:
            self.frames.pop()
            self.unit.caller = caller
        return None if result is None else self.read(result, call)
