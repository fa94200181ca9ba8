"""A user's patterns, held to limits on their size and their run time."""

import re
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from squer_assets.limits import MAX_PATTERN, PATTERN_HEAD_START, PATTERN_PACE, PATTERN_SECONDS

_spent = ContextVar("seconds in patterns", default=0.0)
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{([0-9]+)(?:,[0-9]*)?\}|.", re.DOTALL)


def _written_out(pattern: str) -> int:
    """About the size of a pattern once `regex` has copied what `{n}` repeats, as it does."""
    sizes, last = [0], 0
    for token in _TOKEN.finditer(pattern):
        if token[0] == "(":
            sizes.append(0)
            continue
        if token[1]:
            last *= max(int(token[1]) - 1, 0)
        else:
            last = sizes.pop() if token[0] == ")" and len(sizes) > 1 else 1
        sizes[-1] += last
    return sum(sizes)


@lru_cache(maxsize=512)
def compiled(pattern: str) -> Any:
    import regex

    if "\b" in pattern:
        raise ValueError("in double quotes, YAML reads \\b as a backspace; use single quotes")
    if len(pattern) > MAX_PATTERN or _written_out(pattern) > MAX_PATTERN:
        raise ValueError(f"with its repeats, it is over the limit of {MAX_PATTERN:,} characters")
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"not a valid pattern: {error}") from None


def _timed(find: Callable[[], Any]) -> Any:
    start = time.thread_time()
    found = find()
    _spent.set(_spent.get() + time.thread_time() - start)
    return found


def search(pattern: str, text: str) -> Any:
    return _timed(lambda: compiled(pattern).search(text, timeout=PATTERN_SECONDS))


def find_all(pattern: str, text: str) -> Any:
    return _timed(lambda: list(compiled(pattern).finditer(text, timeout=PATTERN_SECONDS)))


def paced(outputs: list[str]) -> Iterator[str]:
    """The outputs, for as long as patterns keep up. A little slow on each is too slow on all."""
    _spent.set(0.0)
    for done, output in enumerate(outputs):
        if _spent.get() > PATTERN_HEAD_START + PATTERN_PACE * done:
            raise TimeoutError
        yield output


def time_schema_patterns() -> None:
    """jsonschema calls `re.search`, which nothing can stop, and has no setting for another."""
    from jsonschema import _keywords, _legacy_keywords, _utils

    for module in (_keywords, _legacy_keywords, _utils):
        vars(module)["re"] = SimpleNamespace(search=search)
