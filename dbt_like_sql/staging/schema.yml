models:
  - name: stg_runs
    description: A row for each run, without trials and days of logged traffic.
    columns:
      - name: run_id
        tests: [unique]

  - name: stg_totals
    description: A row for each run and metric, on the whole set of cases.
    tests:
      - expression: {name: coverage_is_a_share, is_true: coverage between 0 and 1}
