"""Official scores that others have published, in percent. All are for the full official data."""

from typing import NamedTuple

from firstshot.common.dcase.editions import Split


class Published(NamedTuple):
    score: float
    source: str  # whose figure it is


_EVALUATOR = "the official evaluator"  # each year's README
_BASELINE = "the official baseline (derived from its figures)"
_GISP = "GISP's report"  # the harmonic mean of the three totals in its Table 1
_THUEE = "THUEE's report"  # Tables 1 to 4; the Ensemble-1 column repeats Table 2, and is left out
_ASDKIT = "ASDKit"  # its own implementation of the recipe, as a mean of four trials (arXiv 2507.10264)
# One seed, after the challenge, and not repeated with the published code (kasahart/asd-experiments at 1a16087).
_ONE_RUN = "one unofficial run (kasahart)"

_BY_SOURCE: dict[tuple[int, Split], dict[str, dict[str, float]]] = {
    (2023, "dev"): {
        _GISP: {
            "ae_mse": 55.0,
            "ae_mahala": 56.9,
            "gisp_max_gmm": 61.5,
            "gisp_twfr_gmm": 64.6,
            "gisp_panns": 57.5,
            "gisp_ensemble": 65.4,
        },
        _THUEE: {
            "thuee_man": 62.1,
            "thuee_nfcdee": 63.26,
            "thuee_wav2vec2": 66.56,
            "thuee_wav2vec2_tf_none": 63.94,
            "thuee_wav2vec2_tf_min": 65.88,
            "thuee_hubert": 63.41,
            "thuee_hubert_tf_none": 62.61,
            "thuee_hubert_tf_min": 63.66,
            "thuee_unispeech": 65.08,
            "thuee_unispeech_tf_none": 62.57,
            "thuee_unispeech_tf_min": 65.39,
            "thuee_wavlm": 65.49,
            "thuee_wavlm_tf_none": 60.15,
            "thuee_wavlm_tf_min": 64.64,
            "thuee_ensemble2": 67.24,
            "thuee_ensemble3": 68.94,
            "thuee_ensemble4": 69.46,
        },
        _ASDKIT: {"multires": 66.08, "beats_lora": 62.66, "eat_lora": 63.98},
    },
    (2023, "eval"): {
        _EVALUATOR: {"ae_mse": 59.25, "ae_mahala": 61.05},
        _ASDKIT: {"multires": 68.60, "beats_lora": 71.46, "eat_lora": 72.04},
    },
    (2024, "eval"): {_EVALUATOR: {"ae_mse": 56.51, "ae_mahala": 56.49}},
    (2025, "eval"): {_EVALUATOR: {"ae_mse": 54.43, "ae_mahala": 56.51}},
    (2026, "dev"): {_BASELINE: {"ae_mse": 56.66}, _ONE_RUN: {"beats_bands": 67.48, "beats_lora_bands": 69.53}},
    (2026, "eval"): {
        _EVALUATOR: {"ae_mse": 59.80, "ae_mahala": 54.76},
        _ONE_RUN: {"beats_bands": 66.84, "beats_lora_bands": 70.66},
    },
}


def published_for(year: int, split: Split) -> dict[str, Published]:
    """By the name of the kit's system that follows the same recipe.

    >>> published_for(2023, "eval")["multires"]
    Published(score=68.6, source='ASDKit')
    """
    by_source = _BY_SOURCE.get((year, split), {})
    return {
        system: Published(score, source) for source, scores in by_source.items() for system, score in scores.items()
    }
