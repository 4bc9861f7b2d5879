"""The reference for an exported cell: each public name, its signature and its docstring."""

import ast
import re
import textwrap
from collections.abc import Iterator

Definition = ast.FunctionDef | ast.ClassDef


def _docstring(node: Definition) -> str:
    """As Markdown. The sections of a numpydoc string become definition lists."""
    text, *sections = re.split(r"^(\w+)\n-{3,}\n", ast.get_docstring(node) or "", flags=re.M)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        entries = re.findall(r"^(\S.*)\n?((?: +.*\n?)*)", body, re.M)
        listed = (f"`{name}`\n:   {' '.join(about.split())}" for name, about in entries)
        text += f"\n\n**{title}**\n\n" + "\n\n".join(listed)
    return text


def _arguments(node: Definition) -> list[str]:
    if isinstance(node, ast.ClassDef):
        for member in node.body:
            if isinstance(member, ast.FunctionDef) and member.name == "__init__":
                return _arguments(member)
        fields = (member for member in node.body if isinstance(member, ast.AnnAssign))
        texts = ("*" if "KW_ONLY" in text else text for text in map(ast.unparse, fields))
        return [text for text in texts if text[0] != "_" and "init=False" not in text]
    given = node.args

    def written(names: list[ast.arg], defaults: list[ast.expr | None]) -> list[str]:
        pairs = zip(names, [None] * (len(names) - len(defaults)) + defaults, strict=True)
        return [ast.unparse(name) + (f" = {ast.unparse(d)}" if d else "") for name, d in pairs]

    star = [f"*{ast.unparse(given.vararg)}"] if given.vararg else ["*"] * bool(given.kwonlyargs)
    arguments = [
        *written(given.posonlyargs + given.args, [*given.defaults]),
        *star,
        *written(given.kwonlyargs, given.kw_defaults),
        *([f"**{ast.unparse(given.kwarg)}"] if given.kwarg else []),
    ]
    return [argument for argument in arguments if argument not in ("self", "cls")]


def signature(node: Definition, owner: str = "") -> str:
    """How a function, method or class is called."""
    returns = getattr(node, "returns", None)
    result = ast.unparse(returns) if returns else ""
    if any("property" in ast.unparse(decorator) for decorator in node.decorator_list):
        return f"{owner}{node.name}: {result}"
    start = f"class {node.name}" if isinstance(node, ast.ClassDef) else owner + node.name
    arguments = ", ".join(_arguments(node))
    if len(start + arguments + result) > 90:
        arguments = "\n" + textwrap.indent(",\n".join(_arguments(node)), "    ") + ",\n"
    return f"{start}({arguments})" + (f" -> {result}" if result else "")


def _public(body: list[ast.stmt]) -> Iterator[Definition]:
    return (node for node in body if isinstance(node, Definition) and node.name[0] != "_")


def _entry(node: Definition, anchor: str, owner: str = "") -> str:
    parts = [f"```python\n{signature(node, owner)}\n```", _docstring(node)]
    if isinstance(node, ast.ClassDef):
        methods = (method for method in _public(node.body) if ast.get_docstring(method))
        parts += [_entry(method, "", f"{node.name}.") for method in methods]
    return "\n\n".join([f"::: {{{anchor} .definition}}", *parts, ":::"])


def describe(code: str, module: str) -> str:
    """Markdown for the public definitions in `code`. Their anchors are their full names."""
    nodes = {node.name: node for node in _public(ast.parse(code).body)}
    return "\n\n".join(_entry(node, f"#{module}.{name}") for name, node in nodes.items())
