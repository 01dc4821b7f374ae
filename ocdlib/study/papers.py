"""The papers' own figures. They stand here and nowhere else, and the book marks them as the papers'."""

import pandas as pd

# Choi et al. (2024), Table 1: ECE in percent on each target domain, their mean, and the half-width of its 95% interval.
# We do not have its rows for TS on the target of Office-Home and Digits-DG.
_CTS_TARGETS = {
    "pacs": ["art_painting", "cartoon", "photo", "sketch"],
    "vlcs": ["caltech", "labelme", "pascal", "sun"],
    "office_home": ["art", "clipart", "product", "real_world"],
    "digits_dg": ["mnist", "mnist_m", "svhn", "syn"],
}
_CTS_TABLE_1 = {
    "pacs": {
        "Uncalibrated": [11.07, 12.32, 1.30, 14.62, 9.83, 0.45],
        "TS": [9.70, 11.30, 1.01, 14.21, 9.06, 0.47],
        "PerturbTS": [8.24, 6.33, 15.70, 6.49, 9.19, 1.19],
        "MDTS": [10.33, 10.98, 1.49, 15.18, 9.50, 0.88],
        "CCDG-NN": [9.92, 10.82, 1.30, 13.16, 8.80, 0.44],
        "CCDG-Reg": [9.14, 11.18, 1.45, 13.46, 8.81, 0.61],
        "CCDG-Ens": [9.89, 11.33, 1.15, 13.86, 9.06, 0.41],
        "CTS": [3.20, 3.05, 8.59, 2.38, 4.31, 0.93],
        "TS on the target (oracle)": [3.82, 5.34, 1.15, 4.07, 3.60, 0.24],
    },
    "vlcs": {
        "Uncalibrated": [2.31, 32.01, 12.68, 20.71, 16.93, 0.38],
        "TS": [5.38, 29.03, 7.01, 14.57, 14.00, 0.39],
        "PerturbTS": [18.30, 23.84, 9.04, 9.32, 15.13, 0.91],
        "MDTS": [2.78, 28.24, 7.37, 13.94, 13.08, 0.38],
        "CCDG-NN": [5.29, 28.44, 7.24, 13.93, 13.73, 0.43],
        "CCDG-Reg": [4.97, 29.65, 6.91, 14.03, 13.89, 0.51],
        "CCDG-Ens": [4.69, 29.21, 7.16, 14.38, 13.86, 0.43],
        "CTS": [11.30, 24.09, 6.01, 10.18, 12.90, 0.81],
        "TS on the target (oracle)": [2.15, 15.10, 6.96, 10.53, 8.69, 0.19],
    },
    "office_home": {
        "Uncalibrated": [12.22, 17.14, 6.27, 6.25, 10.47, 0.21],
        "TS": [11.41, 16.47, 5.54, 5.75, 9.79, 0.19],
        "PerturbTS": [7.52, 10.66, 2.96, 3.02, 6.04, 0.62],
        "MDTS": [10.95, 17.81, 6.46, 5.99, 10.30, 0.42],
        "CCDG-NN": [11.51, 16.46, 5.47, 5.79, 9.81, 0.16],
        "CCDG-Reg": [11.01, 17.61, 6.34, 5.95, 10.23, 0.41],
        "CCDG-Ens": [11.47, 17.07, 6.03, 5.92, 10.12, 0.23],
        "CTS": [4.56, 8.33, 3.24, 2.88, 4.75, 0.52],
    },
    "digits_dg": {
        "Uncalibrated": [1.65, 23.64, 18.10, 6.79, 12.55, 0.17],
        "TS": [1.13, 21.21, 16.60, 5.38, 11.08, 0.15],
        "PerturbTS": [7.88, 4.98, 4.68, 11.73, 7.32, 0.93],
        "MDTS": [1.24, 20.70, 16.59, 4.85, 10.85, 0.19],
        "CCDG-NN": [1.09, 21.06, 16.41, 5.27, 10.96, 0.12],
        "CCDG-Reg": [1.10, 21.86, 16.59, 5.24, 11.19, 0.18],
        "CCDG-Ens": [1.11, 21.37, 16.60, 5.35, 11.11, 0.15],
        "CTS": [2.05, 12.50, 9.68, 1.89, 6.53, 0.31],
    },
}
CTS_TABLE_1 = {
    name: pd.DataFrame.from_dict(rows, orient="index", columns=[*_CTS_TARGETS[name], "mean", "half_width"])
    for name, rows in _CTS_TABLE_1.items()
}
CTS_PACS_ACCURACY = 77.95
CTS_BASELINES = ["Uncalibrated", "TS", "PerturbTS", "MDTS", "CCDG-NN", "CCDG-Reg", "CCDG-Ens"]

# Table 2: mean ECE in percent.
CTS_TABLE_2 = pd.DataFrame.from_dict(
    {
        "Uncalibrated": [9.83, 10.48, 12.55, 16.93],
        "TS": [9.06, 9.79, 11.08, 14.00],
        "CTS class-wise": [6.27, 5.25, 6.96, 13.70],
        "CTS style only": [5.09, 5.51, 6.82, 13.10],
        "CTS content only": [5.47, 5.36, 7.13, 13.19],
        "CTS": [4.31, 4.75, 6.53, 12.90],
    },
    orient="index",
    columns=["pacs", "office_home", "digits_dg", "vlcs"],
)

# Table 3: PACS with one training domain and two calibration domains. ECE in percent.
CTS_TABLE_3 = pd.DataFrame.from_dict(
    {
        "MDTS": [14.80, 20.11, 8.27, 12.10, 13.82],
        "CCDG-NN": [10.36, 25.75, 6.97, 10.52, 13.40],
        "CCDG-Reg": [11.33, 22.96, 5.97, 12.82, 13.27],
        "CCDG-Ens": [11.00, 22.15, 6.86, 11.89, 12.98],
        "CTS": [9.91, 14.59, 11.01, 12.84, 12.09],
    },
    orient="index",
    columns=[*_CTS_TARGETS["pacs"], "mean"],
)
CTS_ONE_SOURCE_ACCURACY = 50.20

# Liu (2022). Tables 1 and 2: the mean change on unseen domains, and its p-value.
THESIS_CLASSIFIERS = [
    "Logistic regression",
    "Linear SVM",
    "Decision tree",
    "Random forest",
    "Neural network",
    "AdaBoost",
    "Naive Bayes",
]
THESIS_CHANGES = {
    "accuracy": pd.DataFrame(
        {
            "mean": [0.032, 0.021, 0.009, 0.010, 0.015, 0.005, 0.001],
            "p": [0.0, 0.0, 0.056, 0.086, 0.0, 0.0008, 0.371],
        },
        THESIS_CLASSIFIERS,
    ),
    "auroc": pd.DataFrame(
        {
            "mean": [0.038, 0.024, 0.010, 0.007, 0.019, 0.003, -0.0003],
            "p": [0.0, 0.0, 0.070, 0.208, 0.0, 0.0096, 0.57],
        },
        THESIS_CLASSIFIERS,
    ),
}
# Tables 3 and 4: correlations with accuracy on unseen domains.
THESIS_TABLE_3 = pd.DataFrame(
    {
        "Domains": [0.85, 0.88, 0.92, 0.90, 0.86, 0.37, 0.90],
        "Rows": [-0.94, 0.49, 0.17, 0.31, -0.88, 0.04, 0.21],
        "Partial": [0.81, 0.85, 0.92, 0.89, 0.81, 0.37, 0.90],
    },
    THESIS_CLASSIFIERS,
)
THESIS_TABLE_4 = pd.DataFrame(
    {"ECE": [-0.84, -0.64, -0.70], "Validation accuracy": [0.37, 0.37, 0.31], "Partial": [-0.82, -0.56, -0.71]},
    ["A", "B", "C"],
)
