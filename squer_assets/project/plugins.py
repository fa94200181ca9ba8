"""Load the project's own Python: metrics/*.py and providers/*.py, and its rubrics."""

import importlib
import sys
import traceback
import types
from pathlib import Path
from typing import Any

from squer_assets.errors import InputError, redact
from squer_assets.hashing import digest, file_digest
from squer_assets.metrics import METRICS
from squer_assets.project.rubrics import RubricFile
from squer_assets.providers import PROVIDERS
from squer_assets.providers.python import forget_packages
from squer_assets.registry import Registry
from squer_assets.yamlfile import label, yaml_files

_PREFIX = "squer_project_"
_REGISTRIES: list[Registry[Any]] = [METRICS, PROVIDERS]
_roots: set[str] = set()


def load_plugins(root: Path) -> tuple[dict[str, RubricFile], list[str]]:
    """Run each file afresh. Returns the rubrics, and what did not load."""
    sys.path[:] = [str(root), *(entry for entry in sys.path if entry not in _roots)]
    _roots.add(str(root))
    _forget_modules()
    _roots.intersection_update([str(root)])
    for registry in _REGISTRIES:
        for cls in registry:
            if cls.__module__.startswith(_PREFIX):
                del registry.classes[cls.name]
    problems = []
    for path in sorted([*root.glob("metrics/[!_.]*.py"), *root.glob("providers/[!_.]*.py")]):
        try:
            _load(path)
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(path)]
            line = lines[-1] if lines else getattr(error, "lineno", 1)
            problems.append(redact(f"{label(path)}:{line}: {type(error).__name__}: {error}"))
    rubrics = {}
    for path in yaml_files(root / "metrics"):
        try:
            rubric = RubricFile(path)
            METRICS.register(rubric.metric(f"{_PREFIX}rubrics")).source_hash = rubric.hash
            rubrics[rubric.name] = rubric
        except InputError as error:
            problems.append(str(error) if path.name in str(error) else f"{label(path)}: {error}")
    return rubrics, problems


def _load(path: Path) -> None:
    module = types.ModuleType(f"{_PREFIX}{path.parent.name}_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    source = path.read_bytes()
    try:
        exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    finally:
        helpers = sorted(map(file_digest, _forget_modules()))
    for registry in _REGISTRIES:
        for cls in registry:
            if cls.__module__ == module.__name__:
                cls.source_hash = digest(source.splitlines(), helpers)


def _forget_modules() -> list[Path]:
    """Drop the project's modules, so that a long-lived process never runs outdated code."""
    importlib.invalidate_caches()
    forgotten, roots = {}, tuple(_roots)
    for name, module in list(sys.modules.items()):
        top = name.partition(".")[0]
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        starts = (
            f"{root}/{src}{top}{end}" for root in roots for src in ("", "src/") for end in "/."
        )
        if file.startswith(roots) and top != "squer_assets" and file.startswith(tuple(starts)):
            forgotten[name] = Path(file)
    forget_packages(forgotten)
    return [path for path in forgotten.values() if path.exists()]
