"""Jinja's sandbox, with bounds on the work and the text of one rendering."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from itertools import count
from typing import Any

from jinja2 import StrictUndefined, TemplateError, Undefined, meta, nodes, pass_context
from jinja2.sandbox import SandboxedEnvironment

from squer_assets.errors import InputError
from squer_assets.limits import MAX_CELL, MAX_TEMPLATE_STEPS, TOO_LONG

_steps: ContextVar[Iterator[int]] = ContextVar("steps")


def _step() -> None:
    if next(_steps.get()) > MAX_TEMPLATE_STEPS:
        raise InputError(
            f"the template is over its limit of {MAX_TEMPLATE_STEPS:,} loops and calls"
        )


def _check_size(size: int) -> None:
    if size > MAX_CELL:
        raise InputError(f"what the template writes {TOO_LONG}")


@pass_context  # or Jinja would run it while compiling
def _counted(_: Any, items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _step()
        yield item


def _sized(value: Any) -> Any:
    _check_size(len(value) if isinstance(value, str | list | tuple) else 0)
    return value


class _Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        _step()
        return _sized(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        match operator, left, right:
            case ("*", str() | list() | tuple() as part, int(times)) | (
                "*",
                int(times),
                str() | list() | tuple() as part,
            ):
                _check_size(len(part) * times)
            case _, int(), int():
                bits = abs(left).bit_length()
                if (bits * right if operator == "**" else bits + right.bit_length()) > 2**16:
                    raise InputError("the template works out a number that is too large to write")
        return super().call_binop(context, operator, left, right)

    @staticmethod
    def concat(parts: Iterable[str]) -> str:
        kept, size = [], 0
        for part in parts:
            _check_size(size := size + len(part))
            kept.append(part)
        return "".join(kept)


def _wrapped(node: nodes.Expr) -> nodes.Expr:
    """Wrap what an expression writes of the values, and not the template's own words."""
    if isinstance(node, nodes.CondExpr):
        return nodes.CondExpr(node.test, _wrapped(node.expr1), node.expr2 and _wrapped(node.expr2))
    if isinstance(node, nodes.Or):
        return nodes.Or(_wrapped(node.left), _wrapped(node.right))
    found = [node] if isinstance(node, nodes.Name) else node.find_all(nodes.Name)
    name = next((each.name for each in found if each.name != "loop"), None)
    return nodes.Filter(node, "_wrap", [nodes.Const(name)], [], None, None) if name else node


def bounded_template(
    text: str, show: Callable[[Any], Any], wrap: Callable[[str, Any], str] | None = None
) -> tuple[Callable[[Mapping[str, Any]], str], frozenset[str]]:
    """`wrap` gets each value as it is written, with its name. Conditions see the value itself."""

    def wrapping(value: Any, name: str) -> str:
        assert wrap
        return wrap(name, str(value) if isinstance(value, Undefined) else value)  # which raises

    jinja = _Sandbox(undefined=StrictUndefined, finalize=show)
    jinja.filters.update(_counted=_counted, _sized=_sized, _wrap=wrapping)
    try:
        tree = jinja.parse(text)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "_counted", [], [], None, None)
        for assignment in list(tree.find_all(nodes.Assign)):
            assignment.node = nodes.Filter(assignment.node, "_sized", [], [], None, None)
        for output in list(tree.find_all(nodes.Output)) if wrap else ():
            output.nodes = list(map(_wrapped, output.nodes))
        tree.set_lineno(1).set_environment(jinja)
        names = frozenset(meta.find_undeclared_variables(tree))
        template = jinja.from_string(tree)
    except TemplateError as error:
        raise InputError(f"not a valid template: {error}") from None
    except (RecursionError, SyntaxError):  # the latter is Python's own limit on nested blocks
        raise InputError("not a valid template: it is nested too deeply") from None

    def render(values: Mapping[str, Any]) -> str:
        _steps.set(count(1))
        return template.render(values)

    return render, names
