"""The names of suites, models and metrics. They become folders and Dagster's partition keys."""

import re
import unicodedata

from squer_assets.errors import InputError
from squer_assets.limits import MAX_NAME


def composed(name: str) -> str:
    """macOS stores the accents of a file's name as separate characters."""
    return unicodedata.normalize("NFC", name)


def check_name(kind: str, name: str, signs: str) -> str:
    """A name holds letters and digits of any script, `_` and `signs`."""
    # Hindi and Thai write vowels as marks, and Persian needs joiners. `\w` matches neither.
    rest = (c for c in name[1:] if unicodedata.category(c)[0] != "M" and c not in "\u200c\u200d")
    bare = name[:1] + "".join(rest)
    if not re.fullmatch(rf"\w[\w{re.escape(signs)}]*", bare) or "..." in name:
        allowed = f"letters, digits{', spaces' * (' ' in signs)} and _{signs.strip()}"
        problem = f"may hold {allowed}, and starts with a letter or digit"
    elif len(name.encode()) > MAX_NAME:
        problem = f"may be {MAX_NAME} bytes long"
    elif bare != name and name != composed(name):  # two names would look the same
        problem = f"cannot hold an accent as a separate character; write {composed(name)!r}"
    else:
        return name
    raise InputError(f"{name[:MAX_NAME]!r}: a {kind}'s name {problem}")
