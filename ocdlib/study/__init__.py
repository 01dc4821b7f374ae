"""The book's own experiments, the papers' figures, and the verdicts on their claims."""
