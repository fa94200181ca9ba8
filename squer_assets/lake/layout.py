"""Where the lake's files lie, and their columns. This is the stored format."""

import json
from pathlib import Path

from squer_assets.errors import InputError

FORMAT = 2
FOLDER = "lakehouse"


def _columns(text: str) -> dict[str, str]:
    """`name` is text, and `name:type` anything else."""
    return {name: kind or "text" for name, _, kind in (c.partition(":") for c in text.split())}


_LINEAGE = """suite dataset_version dataset_hash model model_version prompt_hash
    temperature:float seed:int"""
_REPLY = """status output data reasoning model_version system_fingerprint latency_ms:float
    input_tokens:int output_tokens:int cached_tokens:int cost_usd:float"""

# A file of a table is a *part*: TABLE/SUITE/PART.parquet. Views show it once a commit names it.
TABLES = {
    "cases": _columns("""part suite dataset_version dataset_hash case_id
        input reference context fields json_columns:texts"""),
    "outputs": _columns(f"""part run_id suite model case_id sample:int {_REPLY} spent_usd:float
        is_reused:bool error is_rejected:bool request_key started_at:time is_fresh:bool"""),
    "scores": _columns(f"""part run_id {_LINEAGE} case_id sample:int metric metric_version
        value:float status reason stats:floats
        judge_version judge_prompt_hash judge_model judge_cost_usd:float judge_spent_usd:float"""),
    "slices": _columns("""part run_id suite model metric metric_version direction slice slice_value
        n:int n_cases:int coverage:float value:float ci_low:float ci_high:float method"""),
    # What a metric reports beside its scores, under the name of its scores' part.
    "details": _columns("part run_id suite model metric kind position:int row"),
    # Whole in one file, so it needs no commit.
    "comparisons": _columns("""part run_id baseline_run_id suite model baseline_model kind metric
        direction slice slice_value is_discovered:bool is_echo:bool n:int n_units:int
        baseline_value:float value:float
        delta:float ci_low:float ci_high:float p_value:float p_adjusted:float verdict
        cases_needed:int latency_p95_delta_ms:float cost_per_1k_delta_usd:float n_shared:int
        n_added:int n_removed:int n_edited:int slices_part baseline_slices_part
        compared_at:time"""),
    # An exported sheet's cells have no value. Importing it adds rows that have one.
    "labels": _columns("""part suite item case_id model dataset_hash metric low:float high:float
        value:float labelled_at:time stored_at:time"""),
    # A criterion's agreement has no run_id, and a run's corrected score has one.
    "agreement": _columns("""part suite dataset_version run_id model metric metric_version
        judge_version judge_model n_labels:int spearman:float kappa:float judged_value:float
        corrected_value:float ci_low:float ci_high:float labelled_at:time measured_at:time"""),
    # A day of traffic against the reference days. It shows while that day's slices are current.
    "drift": _columns("""part run_id suite day metric direction slice slice_value n:int value:float
        reference_days:int reference_n:int reference_value:float delta:float p_value:float
        p_adjusted:float verdict slices_part checked_at:time"""),
    "online": _columns("""part suite model metric direction period:time n:float value:float
        sd:float is_rate:bool imported_at:time"""),
    "edited_cases": _columns("part suite run_id baseline_run_id case_id"),
    # Not a view: the events behind `online`, by which a later file's are told to be new.
    "online_events": _columns("part suite model metric period:time values:floats imported_at:time"),
    # Not a view: which stored answers and judges' replies belong to a case, for a purge to find.
    "requests": _columns("part suite run_id case_id request_key"),
    "tombstones": _columns("part suite dataset_version case_id content purged_at:time"),
    "snapshots": _columns("part cases_part suite dataset_version dataset_hash created_at:time"),
    "commits": _columns(f"""part run_id revision:int {_LINEAGE} provider model_fingerprint
        git_commit started_at:time asked_at:time committed_at:time is_trial:bool
        n_cases:int n_answers:int n_errors:int n_empty:int n_refused:int n_cut_off:int n_reused:int
        input_tokens:int output_tokens:int cost_usd:float spent_usd:float cost_per_1k_usd:float
        n_judge_errors:int judge_cost_usd:float judge_spent_usd:float
        latency_p95_ms:float cases_part outputs_part scores_parts:texts slices_part
        manifest_path results_path"""),
}
# Not a view: what was paid for, by model fingerprint, for any later run to reuse.
ANSWERS = _columns(f"request_key paid_by answered_at:float {_REPLY}")
# Where each packed part lies.
INDEX = _columns("table suite part file offset:int rows:int written_at:float")


def check_format(lake: Path) -> bool:
    """Whether the lake exists, in this format. One of a later format is refused."""
    try:
        found = json.loads((lake / "format.json").read_text())["format"]
    except FileNotFoundError:
        return False
    if found > FORMAT:
        raise InputError(f"{lake} has format {found} and this SQUER reads {FORMAT}. Upgrade SQUER.")
    return bool(found == FORMAT)
