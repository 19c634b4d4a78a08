"""Official scores that others have published, in percent. All are for the full official data."""

from firstshot.common.editions import Split

PUBLISHED: dict[tuple[int, Split], dict[str, float]] = {
    # The harmonic mean of the three totals in Table 1 of the GISP report.
    (2023, "dev"): {"ae_mse": 55.0, "ae_mahala": 56.9, "gisp_max_gmm": 61.5},
    # The README of each year's official evaluator.
    (2023, "eval"): {"ae_mse": 59.25, "ae_mahala": 61.05},
    (2024, "eval"): {"ae_mse": 56.51, "ae_mahala": 56.49},
    (2025, "eval"): {"ae_mse": 54.43, "ae_mahala": 56.51},
    (2026, "eval"): {"ae_mse": 59.80, "ae_mahala": 54.76},
}
