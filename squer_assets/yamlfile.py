"""YAML as people mean it, with errors that name the file and line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import yaml

from squer_assets.errors import InputError


class _Loader(yaml.SafeLoader):
    """`no`, `042`, `12:30` and dates stay text, and a key given twice is an error."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                problem = "keys must be text, and each may appear once; quote any {{ template }}"
                if isinstance(key, yaml.ScalarNode):
                    problem = f"the key {key.value!r} appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
            if key.value != "<<":
                key.tag = self.DEFAULT_SCALAR_TAG
            if key.value == "version" and isinstance(value, yaml.ScalarNode):
                value.tag = self.DEFAULT_SCALAR_TAG  # 1.10 is not 1.1
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*(_[0-9]{3})*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def label(path: Path) -> str:
    """A path as messages show it: from the current folder where that is possible."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to open or decode `path` into a message."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(
            f'{label(path)} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").'
        ) from None
    except OSError as error:
        raise InputError(f"{label(path)}: {error.strerror or error}") from None


class YamlFile:
    """A file that holds one mapping."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path):
            self.text = path.read_text(encoding="utf-8-sig")
        try:
            loader = _Loader(self.text)
            self.node = loader.get_single_node()
            self.data: dict[str, Any] = loader.construct_document(self.node) if self.node else {}
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError(f"{label(path)}:{line}: not valid YAML: {error.problem}") from None
        except yaml.YAMLError as error:
            raise InputError(f"{label(path)}: not valid YAML: {error}") from None
        if not isinstance(self.data, dict):
            raise InputError(f"{label(path)}:1: expected `key: value` lines")

    def find(self, *path: str | int) -> tuple[yaml.Node | None, int]:
        """The deepest node along `path`, and the line on which its entry starts."""
        node, line = self.node, 0
        for step in path:
            if isinstance(node, yaml.MappingNode):
                entries = {key.value: (key, value) for key, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                entries = {index: (item, item) for index, item in enumerate(node.value)}
            else:
                break
            if step in entries:
                start, node = entries[step]
                line = start.start_mark.line
        return node, line + 1

    @contextmanager
    def at(self, *path: str | int) -> Iterator[None]:
        """Give an InputError raised inside the block this file's name and the line of `path`."""
        try:
            yield
        except InputError as error:
            _, line = self.find(*path, *getattr(error, "path", ()))
            raise InputError(f"{label(self.path)}:{line}: {error}") from None
