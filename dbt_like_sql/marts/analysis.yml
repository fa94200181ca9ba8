models:
  - name: regressions
    description: A row for each metric and slice on which a run is significantly worse than another.
    tests:
      - unique: {columns: [run_id, baseline_run_id, kind, metric, slice, slice_value]}

  - name: daily_cost
    description: A row for each day (UTC), suite, model and role, with what it cost and what was paid.
    tests:
      - unique: {columns: [day, suite, model, role]}

  - name: judge_quality
    description: A row for each judged criterion and version, with its latest agreement with people.
    tests:
      - expression: {name: is_a_correlation, is_true: abs(spearman) <= 1}

  - name: hard_cases
    description: A row for each case and metric on which every model of the newest version scores 0.
    tests:
      - unique: {columns: [suite, metric, case_id]}

  - name: flipped_cases
    description: A row for each unchanged case that went from 1 to 0, or back, in a current comparison.
    tests:
      - unique: {columns: [run_id, baseline_run_id, kind, metric, case_id]}

  - name: production_trends
    description: A row for each day of logged traffic, metric and slice, with its drift verdict.
    tests:
      - unique: {columns: [suite, day, metric, slice, slice_value]}
