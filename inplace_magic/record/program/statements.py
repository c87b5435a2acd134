"""What a statement mentions, read from its syntax. Only those names need a look around it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from ...model import Source
from ...source.document import Document
from ...source.expressions import DEFINITIONS, kept_parts
from .paths import Access, Link, Path

_ADDING_METHODS = {"append", "appendleft", "add", "insert", "extend", "setdefault"}
_ADDING_METHODS |= {"register_buffer"}
_METADATA_FUNCTIONS = {"len", "id", "type", "isinstance"}
_STORES_ANYTHING = {"get_ipython", "exec", "globals"}
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_LOOPS = (ast.For, ast.AsyncFor, ast.While)

Action = ast.AugAssign | ast.Call | ast.Subscript | ast.Attribute  # what may make a write


@dataclass(slots=True, eq=False)
class Statement:
    """A simple statement, the header of a compound one, or several that share a line."""

    lineno: int
    end_lineno: int
    block_end: int = 0
    loop_depth: int = 0  # the loops around it in its function, and itself if it is one
    is_special: bool = False  # a loop, a `with` or a definition: it may run its line for no work
    is_definition: bool = False  # in a class body, of a method or a docstring
    is_loop: bool = False
    is_one_line_loop: bool = False
    is_with: bool = False
    returns: bool = False
    stores_anything: bool = False
    assigns_into: bool = False  # `a[i] = ...`, `a += ...` or `out=`
    loads: list[Path] = field(default_factory=list)
    stores: list[Path] = field(default_factory=list)
    updates: list[Path] = field(default_factory=list)  # targets of `+=` and its kin
    methods: list[Path] = field(default_factory=list)
    callees: list[Path] = field(default_factory=list)
    method_names: set[str] = field(default_factory=set)  # also of calls on unnamed results
    words: frozenset[object] = frozenset()  # every name, attribute and key that it mentions
    arguments: list[Path] = field(default_factory=list)
    keepers: list[Path] = field(default_factory=list)  # where a value is put
    kept: list[Path] = field(default_factory=list)  # a bare name that is put there
    value_end: tuple[int | None, int | None] | None = None  # of what is assigned or returned
    nodes: Sequence[ast.AST] = ()
    actions: list[Action] = field(default_factory=list)
    has_rival_names: bool = False  # only the running instruction tells which one is written


class StatementTable:
    """Finds the statement that a line belongs to, and reads it on first use."""

    def __init__(self, doc: Document) -> None:
        self.doc = doc
        self._nodes: dict[int, list[ast.AST]] = {}
        self._statements: dict[int, Statement] = {}
        self._lambdas: dict[int, Statement] = {}
        self._index(doc.tree.body)

    def _index(self, block: list) -> None:
        for node in block:
            first, last = _header_lines(node)
            group = self._nodes.get(first, [])
            group.append(node)
            self._nodes.update(dict.fromkeys(range(first, last + 1), group))
            for name in _BLOCKS:
                self._index(getattr(node, name, []))

    def _loop_depth(self, node: ast.AST) -> int:
        depth = int(isinstance(node, _LOOPS))
        for above in self.doc.ancestors(node):
            if isinstance(above, DEFINITIONS):
                break
            if isinstance(above, _LOOPS) and node in above.body:
                depth += 1
            node = above
        return depth

    def at(self, lineno: int) -> Statement:
        statement = self._statements.get(lineno)
        if statement is None:
            if nodes := self._nodes.get(lineno):
                statement = _read(nodes)
                statement.loop_depth = self._loop_depth(nodes[0])
                statement.nodes = nodes
                if isinstance(self.doc.parent[nodes[0]], ast.ClassDef) and _only_defines(nodes[0]):
                    statement.is_special = statement.is_definition = True
            else:
                statement = Statement(lineno, lineno, stores_anything=True)
            for line in range(statement.lineno, statement.end_lineno + 1):
                self._statements[line] = statement
        return statement

    def lambda_at(self, lineno: int) -> Statement:
        """The body of the lambdas that start on a line, as if it were a `return` statement."""
        if lineno not in self._lambdas:
            statement = self._lambdas[lineno] = Statement(lineno, lineno, returns=True)
            parts = [part for node in self._nodes.get(lineno, ()) for part in header_of(node)]
            for node in (node for part in parts for node in ast.walk(part)):
                if isinstance(node, ast.Lambda) and node.lineno == lineno:
                    _Mentions(statement).read(ast.Return(node.body))
        return self._lambdas[lineno]


@lru_cache(maxsize=64)
def statement_table(python: Source) -> StatementTable:
    """The table of a text as Python compiled it, which for a cell is without its magics."""
    return StatementTable(Document(python))


def header_of(node: ast.AST) -> list[ast.AST]:
    """A statement's own expressions, without its blocks."""
    parts = []
    for name, value in ast.iter_fields(node):
        if name not in _BLOCKS:
            items = value if isinstance(value, list) else [value]
            parts += [item for item in items if isinstance(item, ast.AST)]
    return parts


def _header_lines(node: ast.AST) -> tuple[int, int]:
    compound = any(hasattr(node, name) for name in _BLOCKS)
    inner = [n for part in header_of(node) for n in ast.walk(part)] if compound else [node]
    lines = [getattr(n, end, 0) for n in inner for end in ("lineno", "end_lineno")]
    lines = [line for line in (getattr(node, "lineno", 0), *lines) if line]
    return min(lines), max(lines)


def _only_defines(node: ast.AST) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, DEFINITIONS)


def _read(nodes: list[ast.AST]) -> Statement:
    head = nodes[0]
    statement = Statement(
        lineno=_header_lines(head)[0],
        end_lineno=max(_header_lines(node)[1] for node in nodes),
        block_end=getattr(head, "end_lineno", 0),
        is_special=isinstance(head, (*_LOOPS, ast.With, ast.AsyncWith)),
        is_loop=isinstance(head, _LOOPS),
        is_one_line_loop=isinstance(head, _LOOPS) and len(nodes) > 1,
        is_with=isinstance(head, ast.With | ast.AsyncWith),
        returns=isinstance(nodes[-1], ast.Return),
    )
    mentions = _Mentions(statement)
    for node in nodes:
        mentions.read(node)
    return statement


def _link(node: ast.Attribute | ast.Subscript) -> Link:
    if isinstance(node, ast.Attribute):
        return Access.ATTRIBUTE, node.attr
    match node.slice:
        case ast.Constant(value=int() | str() as key):
            return Access.ITEM, key
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() as key)):
            return Access.ITEM, -key
        case ast.Name(id=name):
            return Access.ITEM_BY_VARIABLE, name
    return Access.UNKNOWN, _literal_index(node.slice)


def _literal_index(node: ast.expr) -> tuple | None:
    """The value of an index such as `[:, 2]`, if it is written out in full."""
    parts = []
    try:
        for part in node.elts if isinstance(node, ast.Tuple) else [node]:
            if isinstance(part, ast.Slice):
                ends = (part.lower, part.upper, part.step)
                parts.append(slice(*(end and ast.literal_eval(end) for end in ends)))
            else:
                parts.append(ast.literal_eval(part))
    except (ValueError, TypeError):
        return None
    return tuple(parts)


def path_of(node: ast.AST) -> Path | None:
    links: list[Link] = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        links.append(_link(node))
        node = node.value
    return Path(node.id, tuple(reversed(links))) if isinstance(node, ast.Name) else None


def bare_paths(node: ast.AST) -> Iterator[Path]:
    """The paths that stand in a value as they are, also within tuple, list and dict displays."""
    if isinstance(node, ast.Tuple | ast.List | ast.Dict):
        for item in node.values if isinstance(node, ast.Dict) else node.elts:
            yield from bare_paths(item)
    elif path := path_of(node):
        yield path


def _out_of(action: Action) -> ast.expr | None:
    return next((k.value for k in getattr(action, "keywords", ()) if k.arg == "out"), None)


def writing_part(statement: Statement, span: tuple[int | None, ...]) -> Statement:
    """What names the target of one instruction, given its span. Else the whole statement.

    In `t[0] += 1; t[1] += t[0]`, that is `t[1]` for the second `+=`.
    """
    line, end_line, column, end_column = (n or 0 for n in span)
    around = [
        action
        for action in statement.actions
        if (action.lineno, action.col_offset) <= (line, column)
        and (end_line, end_column) <= (action.end_lineno or 0, action.end_col_offset or 0)
    ]
    if not around:
        return statement
    # The innermost. Python starts a chained call's span at the method.
    action = min(around, key=lambda a: (a.end_lineno, a.end_col_offset, -a.lineno, -a.col_offset))
    part = Statement(statement.lineno, statement.end_lineno)
    if isinstance(action, ast.AugAssign):
        _Mentions(part).read(ast.AugAssign(action.target, action.op, ast.Constant(0)))
    elif out := _out_of(action):
        _Mentions(part).read(ast.Expr(out))
        part.arguments += bare_paths(out)
    else:
        _Mentions(part).read(ast.Expr(action))
    return part


class _Mentions:
    def __init__(self, statement: Statement) -> None:
        self.statement = statement

    def read(self, node: ast.AST) -> None:
        statement = self.statement
        match node:
            case ast.AugAssign(target=target):
                statement.assigns_into = True
                statement.updates += bare_paths(target)
                statement.actions.append(node)
            case ast.Assign(targets=targets, value=value):
                statement.keepers += [path for target in targets for path in bare_paths(target)]
                statement.kept += filter(None, map(path_of, kept_parts(value)))
                statement.value_end = value.end_lineno, value.end_col_offset
            case ast.Return(value=ast.expr() as value):
                statement.value_end = value.end_lineno, value.end_col_offset
            case ast.ImportFrom(names=names):
                statement.stores += [Path(a.asname or a.name, ()) for a in names]
        pending = header_of(node)[
            ::-1
        ]  # a stack, since expressions can nest past recursion's limit
        while pending:
            pending += self._visit(pending.pop())[::-1]
        statement.words = frozenset(
            w for p in (*statement.loads, *statement.stores) for w in p.words
        )
        actions = statement.actions
        statement.has_rival_names = len(actions) > 1 or any(map(_out_of, actions))

    def _visit(self, node: ast.AST) -> list[ast.AST]:
        """Note what `node` mentions, and give the parts that are still to visit."""
        statement = self.statement
        if isinstance(node, ast.Lambda):  # its body runs later
            return [*node.args.defaults, *filter(None, node.args.kw_defaults)]
        if isinstance(node, ast.Call):
            return self._visit_call(node)
        if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
            if not any(node is getattr(action, "target", None) for action in statement.actions):
                statement.actions.append(node)
        path = path_of(node)
        if path is None:
            return list(ast.iter_child_nodes(node))
        if isinstance(getattr(node, "ctx", None), ast.Load):
            statement.loads.append(path)
        else:
            statement.stores.append(path)
            statement.assigns_into |= isinstance(node, ast.Subscript)
        indexes: list[ast.AST] = []
        while isinstance(node, ast.Attribute | ast.Subscript):
            if isinstance(node, ast.Subscript):
                indexes.append(node.slice)
            node = node.value
        return indexes

    def _visit_call(self, call: ast.Call) -> list[ast.AST]:
        statement = self.statement
        values: list[ast.AST] = [*call.args, *(keyword.value for keyword in call.keywords)]
        statement.actions.append(call)
        callee = path_of(call.func)
        if callee:
            statement.callees.append(callee)
        if isinstance(call.func, ast.Attribute):
            statement.method_names.add(call.func.attr)
        if callee and not callee.links:
            statement.stores_anything |= callee.root in _STORES_ANYTHING
            if callee.root in _METADATA_FUNCTIONS:
                return [value for value in values if not path_of(value)]
            if callee.root == "setattr" and values and (owner := path_of(values[0])):
                statement.stores.append(owner)
        elif callee:
            statement.methods.append(callee)
            if isinstance(call.func, ast.Attribute) and call.func.attr in _ADDING_METHODS:
                statement.keepers.append(callee)
                for value in call.args[-1:]:
                    statement.kept += filter(None, map(path_of, kept_parts(value)))
        statement.assigns_into |= any(keyword.arg == "out" for keyword in call.keywords)
        statement.arguments += [path for value in values if (path := path_of(value))]
        return [call.func, *values]
