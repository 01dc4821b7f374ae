format: jb-book
root: index
parts:
  - caption: The problem
    chapters:
      - file: primer
      - file: explorer
  - caption: What the two papers claim
    chapters:
      - file: scorecard
  - caption: The paper on images
    chapters:
      - file: cts_walkthrough
      - file: cts_tables
      - file: cts_paper_training
      - file: cts_sweep
      - file: cts_consistency
      - file: cts_ablations
      - file: cts_generalization
      - file: cts_domain_composition
      - file: cts_training_time
  - caption: The thesis on tables
    chapters:
      - file: naive_calibration
      - file: domain_count
      - file: ece_selection
      - file: robust_calibration
  - caption: What works in a new domain
    chapters:
      - file: shift_aware
      - file: leaderboard
      - file: few_labels
      - file: language_models
  - caption: Use it
    chapters:
      - file: choosing
      - file: your_own_predictions
      - file: risk_model
      - file: your_own_model
      - file: your_own_method
  - caption: Reference
    chapters:
      - file: glossary
      - file: running
      - file: parameters
      - file: training
      - file: audit
      - file: audit_errors
      - file: tables
      - file: record
      - file: api
      - file: methods
      - file: helpers
      - file: data
      - file: formats
      - file: speed
      - file: extending
      - file: bibliography
