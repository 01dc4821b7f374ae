format: jb-book
root: index
parts:
  - caption: The course
    numbered: 1
    chapters:
      - file: primer
        sections:
          - file: explorer
      - file: cts_paper_training
        sections:
          - file: cts_walkthrough
          - file: cts_checks
          - file: cts_sweep
          - file: cts_tables
          - file: cts_consistency
          - file: cts_ablations
          - file: cts_generalization
          - file: cts_domain_composition
          - file: cts_training_time
      - file: thesis
        sections:
          - file: naive_calibration
          - file: domain_count
          - file: ece_selection
          - file: robust_calibration
      - file: scorecard
      - file: leaderboard
        sections:
          - file: lookup
          - file: leaderboard_details
          - file: language_models
          - file: your_own_method
      - file: auto
        sections:
          - file: few_labels
      - file: choosing
      - file: your_own_model
  - caption: Audit a model
    chapters:
      - file: your_own_predictions
        sections:
          - file: risk_model
      - file: audit
        sections:
          - file: audit_errors
          - file: tables
          - file: record
  - caption: Reference
    chapters:
      - file: glossary
      - file: running
        sections:
          - file: parameters
          - file: training
      - file: api
        sections:
          - file: methods
          - file: helpers
          - file: speed
      - file: data
        sections:
          - file: formats
      - file: extending
      - file: bibliography
