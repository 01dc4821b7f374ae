"""The image study, after Choi et al. (2024): benchmarks, their records, and every calibrator's scores on them."""
