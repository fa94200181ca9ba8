"""Read and validate a project's folders."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from squer_assets.environment import load_environment
from squer_assets.errors import InputError, known_keys, unknown
from squer_assets.metrics import Metric, create_metrics
from squer_assets.names import composed
from squer_assets.project.models import Model, Models
from squer_assets.project.plugins import load_plugins
from squer_assets.project.rubrics import RubricFile
from squer_assets.project.suite import Suite
from squer_assets.starter import project_root
from squer_assets.yamlfile import YamlFile, yaml_files


class Project:
    """The project's files as they are now. Make a new one to see edits."""

    def __init__(self, folder: Path | str = ".") -> None:
        self.root = project_root(folder)
        load_environment(self.root)
        self.models = Models(self.root)
        known_keys.cache_clear()
        self.rubrics, problems = load_plugins(self.root)
        self.problems = [*problems, *self.models.problems]
        self.suite_paths = {composed(p.stem): p for p in yaml_files(self.root / "datasets")}

    def suite(self, name: str) -> Suite:
        if (name := composed(name)) not in self.suite_paths:
            raise InputError(unknown("suite", name, self.suite_paths))
        suite = Suite(self.suite_paths[name])
        for index, model in enumerate(suite.spec.models):
            with self._naming_problems(), suite.file.at("models", index):
                self.models.check_known(model)
        if suite.spec.baseline not in (None, *suite.spec.models):
            with suite.file.at("baseline"):
                raise InputError(unknown("baseline", suite.spec.baseline or "", suite.spec.models))
        return suite

    def log_suites(self) -> list[str]:
        """Those that read logged traffic. One whose file is broken counts as an ordinary suite."""
        names = []
        for name, path in self.suite_paths.items():
            with suppress(InputError):
                names += [name] * (b"logs" in path.read_bytes() and "logs" in YamlFile(path).data)
        return names

    def eval_suites(self) -> list[str]:
        logged = self.log_suites()
        return [name for name in self.suite_paths if name not in logged]

    def model(self, name: str) -> Model:
        with self._naming_problems():
            return self.models.get(name)

    def metrics(self, suite: Suite) -> dict[str, Metric]:
        with self._naming_problems(), suite.file.at("metrics"):
            metrics = create_metrics(suite.spec.metrics)
        for rubric in self.rubrics_among(metrics):
            rubric.check()
        return metrics

    def rubrics_among(self, metrics: dict[str, Metric]) -> list[RubricFile]:
        return [
            self.rubrics[metric.name] for metric in metrics.values() if metric.name in self.rubrics
        ]

    @contextmanager
    def _naming_problems(self) -> Iterator[None]:
        """A name may be unknown because the file that defines it did not load."""
        try:
            yield
        except InputError as error:
            causes = [f"This file did not load: {problem}" for problem in self.problems]
            raise InputError("\n".join([str(error), *causes])) from None
