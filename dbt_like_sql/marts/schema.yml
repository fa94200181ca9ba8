models:
  - name: metric_history
    description: A row for each run and metric, in the order of time.
    tests:
      - unique: {columns: [run_id, metric]}

  - name: leaderboard
    description: A row for each suite, metric and model, from its current run, ranked.
    tests:
      - unique: {columns: [suite, metric, model]}

  - name: score_lineage
    description: A row for each score, with its dataset, prompt, model and metric versions.
    tests:
      - expression:
          name: lineage_is_whole
          is_true: dataset_hash || prompt_hash || model_version || metric_version is not null
