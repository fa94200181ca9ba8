"""Prompt templates: a case's columns in, chat messages out."""

import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from squer_assets.errors import InputError
from squer_assets.hashing import digest

Message = dict[str, Any]


def show(value: Any) -> Any:
    """A value as a prompt shows it: passages a paragraph each, other structures as JSON."""
    if value is None:
        return ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n\n".join(value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


@cache
def compile_template(
    text: str, wrap: Callable[[str, Any], str] | None = None
) -> tuple[Callable[[Mapping[str, Any]], str], frozenset[str]]:
    """The function that renders a template, and the names that it reads."""
    from squer_assets.project.templates import bounded_template  # Jinja is slow to import

    return bounded_template(text, show, wrap)


class Prompt:
    """A case's text is only ever a value in the template, so it arrives as it was typed."""

    def __init__(self, template: str | None, system: str | None) -> None:
        self.template, self.system = template, system
        self.hash = digest(template, system)
        self.variables = set(compile_template(template)[1]) if template else {"input"}
        if not self.variables:
            braces = re.search(r"\{(\w+)\}", template or "")
            name = braces[1] if braces else "input"
            raise InputError(f"the prompt is the same for every case; add {{{{ {name} }}}} to it")
        if system:
            self.variables |= compile_template(system)[1]

    def render(self, case: Mapping[str, Any]) -> list[Message]:
        given = case.get("input")
        if isinstance(given, list) and any(isinstance(item, dict) for item in given):
            messages = self._chat(given, case)
        else:
            text = compile_template(self.template)[0](case) if self.template else str(show(given))
            messages = [{"role": "user", "content": text}]
        if not self.system:
            return messages
        system = compile_template(self.system)[0](case)
        if messages[0]["role"] == "system" and isinstance(messages[0].get("content"), str):
            system += "\n\n" + messages.pop(0)["content"]
        return [{"role": "system", "content": system}, *messages]

    def _chat(self, given: list[Any], case: Mapping[str, Any]) -> list[Message]:
        """The template wraps the last user message, and the other messages go as they are."""
        if not all(isinstance(message, dict) and "role" in message for message in given):
            raise InputError("each chat message needs a `role`")
        messages = list(given)
        if self.template:
            turns = [i for i, message in enumerate(given) if message["role"] == "user"]
            if not turns or not isinstance(given[turns[-1]].get("content"), str):
                raise InputError("the prompt template needs a user message whose content is text")
            last = given[turns[-1]]
            text = compile_template(self.template)[0]({**case, "input": last["content"]})
            messages[turns[-1]] = {**last, "content": text}
        return messages
