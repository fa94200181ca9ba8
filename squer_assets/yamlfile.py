"""YAML as people mean it, with errors that name the file and line."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar

import yaml

from squer_assets.errors import InputError
from squer_assets.limits import MAX_DEPTH, MAX_YAML_TEXT, MAX_YAML_VALUES, TOO_DEEP
from squer_assets.names import composed

_TOO_LARGE = (
    f"with its aliases written out, the file is over the limit of {MAX_YAML_VALUES:,} values "
    f"or {MAX_YAML_TEXT:,} characters"
)
_HINTS = {  # by what the line of a syntax error holds
    "\t": "Use spaces, not tabs.",
    "\u00a0": "Replace the no-break space with an ordinary one.",
    "[“”„‘]": "Use straight quotes, not curly ones.",
    r'".*\\': "Put text with a backslash in single quotes.",
}


def _fault(problem: str, at: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=at.start_mark)


class _Loader(yaml.SafeLoader):
    """`no`, `042`, `12:30` and dates stay text, and a key given twice is an error."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.text, self.depth, self.values, self.characters = text, 0, 0, 0
        self.sizes: dict[yaml.Node, tuple[int, int, int]] = {}  # values, characters and levels

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Measure each node as it is read: a few lines of aliases can stand for gigabytes."""
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        if self.depth > MAX_DEPTH:
            raise _fault(f"this {TOO_DEEP}", event)
        before = self.values, self.characters
        self.depth += 1
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        if isinstance(event, yaml.AliasEvent):
            if node not in self.sizes:
                raise _fault(f"the alias *{event.anchor} is inside what it stands for", event)
            values, characters, levels = self.sizes[node]
        elif isinstance(node, yaml.ScalarNode):
            values, characters, levels = 1, len(node.value), 0
        else:
            is_mapping = isinstance(node, yaml.MappingNode)
            inner = [value for _, value in node.value] if is_mapping else node.value
            values, characters = 1 + self.values - before[0], self.characters - before[1]
            levels = 1 + max((self.sizes[value][2] for value in inner), default=0)
        self.sizes[node] = values, characters, levels
        self.values, self.characters = before[0] + values, before[1] + characters
        if self.depth + levels > MAX_DEPTH:
            raise _fault(f"this {TOO_DEEP}", event)
        if self.values > MAX_YAML_VALUES or self.characters > MAX_YAML_TEXT:
            raise _fault(_TOO_LARGE, event)
        return node

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if node.style is None and re.fullmatch("[“„][^“”]*[”“]|‘[^‘]*’", node.value):
            raise _fault("these quotes would become part of the text", node)
        if node.style is None and node.value.startswith("\u00a0"):
            raise _fault("this indentation is not made of spaces", node)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set[str]()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _fault(
                    "keys must be text, and each may appear once; quote any {{ template }}", key
                )
            if key.value in seen:
                raise _fault(f"the key {key.value!r} appears twice", key)
            is_bare = value.start_mark.index == value.end_mark.index and (
                ":" not in self.text[key.end_mark.index : value.start_mark.index]
            )
            if is_bare and (seen or ":" in key.value):  # {temperature: 0,7} or {temperature:1}
                raise _fault(
                    f"{key.value!r} has no value. Inside {{ }}, put a space after a colon, "
                    "write decimals with a point, and quote text that holds a comma",
                    key,
                )
            seen.add(key.value)
            if key.value != "<<":
                key.tag = self.DEFAULT_SCALAR_TAG
            if key.value == "version" and isinstance(value, yaml.ScalarNode):
                value.tag = self.DEFAULT_SCALAR_TAG  # 1.10 is not 1.1
        return node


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


def path_from(folder: Path, written: str) -> Path:
    """A path in a project file, which Windows writes with backslashes."""
    return folder / written.replace("\\", "/")


def yaml_files(folder: Path) -> list[Path]:
    """Without hidden files, and the `~$` files that Office keeps beside an open one."""
    found = (path for path in folder.glob("[!.~]*") if path.suffix.lower() in (".yaml", ".yml"))
    return sorted(found)


def sole_file(path: Path) -> Path:
    """A file that gives its name to something, which another extension must not claim too."""
    for other in yaml_files(path.parent):
        if composed(other.stem) == composed(path.stem) and other != path:
            raise InputError(f"{label(other)} and {label(path)} have one name. Keep one of them.")
    return path


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to open or decode `path` into a message."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(
            f'{label(path)} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").'
        ) from None
    except FileNotFoundError as error:  # on Windows, the case of a name does not matter
        beside = {other.name.casefold(): other.name for other in path.parent.glob("*")}
        nearest = get_close_matches(path.name.casefold(), beside, n=1, cutoff=0.8)
        hint = f"; did you mean {beside[nearest[0]]!r}?" if nearest else ""
        raise InputError(f"{label(path)}: {error.strerror}{hint}") from None
    except OSError as error:
        raise InputError(f"{label(path)}: {error.strerror or error}") from None
    except (EOFError, zlib.error) as error:
        raise InputError(f"{label(path)} is cut short or damaged: {error}") from None


class YamlFile:
    """A file that holds one mapping."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path), path.open(encoding="utf-8-sig") as file:
            self.text = file.read(MAX_YAML_TEXT + 1)
        if len(self.text) > MAX_YAML_TEXT:
            raise InputError(f"{label(path)} is over the limit of {MAX_YAML_TEXT:,} characters")
        try:
            # JSON is YAML, except that it may be indented with tabs.
            loader = _Loader(self.text.expandtabs(1) if path.suffix == ".json" else self.text)
            self.node = loader.get_single_node()
            self.data: dict[str, Any] = loader.construct_document(self.node) if self.node else {}
        except yaml.MarkedYAMLError as error:
            # A key without its colon is noticed only on the next line.
            cause = error.context_mark if "simple key" in str(error.context) else error.problem_mark
            line = cause.line + 1 if cause else 1
            first = line - 1 - ("mapping values" in str(error.problem))  # may start a line above
            text = "\n".join(self.text.splitlines()[max(first, 0) : line])[:1000]
            hints = [hint for sign, hint in _HINTS.items() if re.search(sign, text)]
            problem = ". ".join([str(error.problem), *hints[:1]])
            raise InputError(f"{label(path)}:{line}: not valid YAML: {problem}") from None
        except (yaml.YAMLError, ValueError) as error:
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
