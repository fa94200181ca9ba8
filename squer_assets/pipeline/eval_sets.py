"""An eval set: the cases of one version of a suite, from its file or from the lake."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property

from squer_assets.errors import InputError, unknown
from squer_assets.hashing import digest
from squer_assets.lake.store import Lake
from squer_assets.pipeline.snapshots import (
    content_hashes,
    newest_snapshot,
    snapshot_log,
    snapshot_rows,
    stored_cases,
)
from squer_assets.project import Project, versions
from squer_assets.project.cases import Cases
from squer_assets.project.cells import as_text
from squer_assets.project.prompt import Prompt
from squer_assets.project.references import SOURCE, Written, references_path, writer_of
from squer_assets.project.slices import Layout
from squer_assets.project.suite import Suite
from squer_assets.project.tables import Table
from squer_assets.yamlfile import label


@dataclass(frozen=True)
class EvalSet:
    suite: Suite
    version: str
    hash: str
    cases: Cases
    recorded: list[str]  # the columns that recorded models read, which may change freely
    table: Table | None = None  # the file, where the cases come from one
    frozen: versions.Frozen | None = None  # its entry in the lock file
    unreferenced: list[str] = field(default_factory=list)  # cases whose reference is still to write
    stored_part: str | None = None  # for an earlier version, which comes from the lake
    written: Written | None = None  # where a model writes references

    @property
    def key(self) -> str:
        return f"{self.suite.name}@{self.version}"

    @property
    def part(self) -> str:
        return self.stored_part or f"{self.version}-{digest(self.hash, self.cases.hashes)}"

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.suite, self.cases, strict=not self.stored_part)

    def where(self, case_id: str) -> str:
        row = (self.cases.ids == case_id).arg_true()[0]
        if self.table and row < len(self.table.lines):
            return self.table.where(row)
        return f"{self.key}, case {case_id}"


def _recorded_in(project: Project, suite: Suite, cases: Cases) -> list[str]:
    """A column that the suite's prompt or slices read stays frozen, whoever else reads it."""
    with suite.file.at("prompt"):
        read = [*Prompt(suite.spec.prompt, suite.spec.system).variables, *dict(suite.spec.sliced)]
    return sorted(cases.holding(project.models.recorded_columns()) - cases.holding(read))


def _read(project: Project, suite: Suite, version: str) -> EvalSet:
    table, cases = suite.read(project.models.recorded_columns())
    recorded = _recorded_in(project, suite, cases)
    frozen = versions.Frozen.of(cases, recorded)
    return EvalSet(suite, version, frozen.hash, cases, recorded, table, frozen)


def _completed(project: Project, eval_set: EvalSet, *, is_frozen: bool = False) -> EvalSet:
    """Written references are outside the lock file, which holds the user's own cells."""
    if (suite := eval_set.suite).spec.reference_model:
        writer = writer_of(project.models, suite, eval_set.cases, eval_set.recorded)
        written = Written(suite, eval_set.cases, writer, is_frozen=is_frozen)
        if is_frozen and (changes := list(written.changes())):
            lead = f"{label(references_path(suite))} would change the references of"
            raise _needs_bump(lead, eval_set, changes)
        cases, lacking = written.filled()
        whole = digest(eval_set.hash, cases.hashes["reference"])
        eval_set = replace(eval_set, hash=whole, cases=cases, unreferenced=lacking, written=written)
    _refuse_purged(Lake(project.root), eval_set)
    return eval_set


def bump_command(suite: Suite) -> str:
    return f"`squer bump {suite.name if ' ' not in suite.name else repr(suite.name)}`"


def _needs_bump(lead: str, eval_set: EvalSet, changes: list[str]) -> InputError:
    return InputError(
        f"{lead} {eval_set.suite.name} {eval_set.version}: {'; '.join(changes)}.\n"
        f"Run {bump_command(eval_set.suite)} to make them a new version."
    )


def _refuse_purged(lake: Lake, eval_set: EvalSet) -> None:
    """A run must not bring back what a purge has deleted."""
    if not (
        gone := {(r["case_id"], r["content"]) for r in lake.rows("tombstones", eval_set.suite.name)}
    ):
        return
    suspects = eval_set.cases.take(eval_set.cases.ids.is_in([id_ for id_, _ in gone]).arg_true())
    back = [
        row["case_id"]
        for row in snapshot_rows(suspects).collect().to_dicts()
        if any((row["case_id"], content) in gone for content in content_hashes(row))
    ]
    if back:
        raise InputError(
            f"{eval_set.where(back[0])}: this case has been purged. Take the purged cases out "
            f"({', '.join(back[:10])}{', …' * (len(back) > 10)}), and run `squer bump`."
        )


def _earlier(project: Project, suite: Suite, version: str) -> EvalSet:
    """Another branch may have left other cases in the lake under that number."""
    found, frozen = stored_eval_set(project, suite, version), versions.read_lock(suite).get(version)
    if not frozen or frozen.hash == found.hash or found.cases.holding([SOURCE]):
        return found  # written references are in its hash, and not in the lock file's
    if not newest_snapshot(Lake(project.root), suite.name, version, frozen.hash):
        raise InputError(
            f"this lake's {suite.name} {version} has other cases than the lock file names. "
            "Check out a commit of that version, and run it there."
        )
    return stored_eval_set(project, suite, version, frozen.hash)


def load_eval_set(project: Project, reference: str) -> EvalSet:
    """`SUITE` or `SUITE@VERSION`. Other cases under a frozen version are refused."""
    name, _, version = reference.partition("@")
    suite, lake = project.suite(name), Lake(project.root)
    if version and version != suite.spec.version:
        return _earlier(project, suite, version)
    found = _read(project, suite, suite.spec.version)
    if not (frozen := versions.read_lock(suite).get(found.version)):
        return _completed(project, found)
    if changes := frozen.changes(found.cases, found.recorded):
        if before := newest_snapshot(lake, suite.name, found.version, frozen.hash):
            changes += _changed_cases(stored_cases(lake, suite, before), found)
        raise _needs_bump(f"{label(suite.cases_path)} no longer holds the cases of", found, changes)
    assert found.frozen
    found = replace(found, hash=frozen.hash, frozen=replace(found.frozen, hash=frozen.hash))
    return _completed(project, found, is_frozen=True)


def _changed_cases(before: Cases, after: EvalSet) -> list[str]:
    compared = (set(before.cells.columns) & set(after.cases.cells.columns)) - set(after.recorded)
    old, new = (cases.cells.select(sorted(compared)) for cases in (before, after.cases))
    kept = new.join(old, on="id", how="semi")
    groups = {
        "added": new.join(old, on="id", how="anti"),
        "removed": old.join(new, on="id", how="anti"),
        "edited": kept.join(old, on=new.columns, how="anti", nulls_equal=True),
    }
    return [
        f"{len(rows):,} {verb} ({', '.join(as_text(rows['id']).head(3))}{', …' * (len(rows) > 3)})"
        for verb, rows in groups.items()
        if len(rows)
    ]


def bump(project: Project, name: str, part: versions.Part) -> EvalSet:
    """Freeze the suite's cases, as they are now, under its next version."""
    suite = project.suite(name)
    version, lake = (
        versions.next_version(suite.spec.version, suite.lock_path, part),
        Lake(project.root),
    )
    with lake.in_use():
        freeze(lake, bumped := _completed(project, _read(project, suite, version)))
    versions.write_version(suite.file, bumped.version)
    return bumped


def freeze(lake: Lake, eval_set: EvalSet) -> None:
    """Record the version in the lock file, and its cases in the lake."""
    if eval_set.stored_part:
        return
    suite, cases = eval_set.suite, eval_set.cases
    identity = {"dataset_version": eval_set.version, "dataset_hash": eval_set.hash}
    with lake.lock("freeze", suite.name):
        if eval_set.written and eval_set.version not in versions.read_lock(suite):
            with lake.lock("references", suite.name):
                eval_set.written.mend()
        if eval_set.frozen:
            versions.freeze(suite, eval_set.version, eval_set.frozen)
        if eval_set.unreferenced:
            return
        if not lake.has("cases", suite.name, eval_set.part):
            rows = snapshot_rows(cases)
            lake.write("cases", suite.name, eval_set.part, rows, cases.at_a_time, **identity)
        if newest_snapshot(lake, suite.name, eval_set.version, eval_set.hash) != eval_set.part:
            entry = {"suite": suite.name, "cases_part": eval_set.part, **identity}
            lake.append("snapshots", {**entry, "created_at": datetime.now(UTC)})


def stored_eval_set(
    project: Project, suite: Suite, version: str, dataset_hash: str | None = None
) -> EvalSet:
    """A version as the lake last saw it."""
    lake = Lake(project.root)
    entries = [
        e for e in snapshot_log(lake, suite.name) if dataset_hash in (None, e["dataset_hash"])
    ]
    newest = {entry["dataset_version"]: entry for entry in entries}
    if version not in newest:
        raise InputError(
            f"{suite.name}: {unknown('version', version, [*newest, suite.spec.version])}"
        )
    part = newest[version]["cases_part"]
    if not (cases := stored_cases(lake, suite, part)):
        raise InputError(f"all cases of {suite.name} {version} have been purged")
    recorded = _recorded_in(project, suite, cases)
    return EvalSet(
        suite, version, newest[version]["dataset_hash"], cases, recorded, stored_part=part
    )
