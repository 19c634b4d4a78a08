"""Every method, ensemble and entry that the kit knows. Importing this loads none of their libraries."""

from typing import NamedTuple

from firstshot.common.backends.fusion import Ensemble
from firstshot.systems.baseline_ae.settings import AUTOENCODER
from firstshot.systems.discriminative.settings import BEATS_BANDS, BEATS_LORA, BEATS_LORA_BANDS, EAT_LORA, MULTIRES
from firstshot.systems.gisp_panns.settings import PANNS
from firstshot.systems.gisp_twfr_gmm.settings import MAX_GMM, TWFR_GMM, TWFR_PERTURB
from firstshot.systems.multiview.settings import ENCODER_KNN, MULTIVIEW
from firstshot.systems.thuee_pretrained.settings import ENCODERS
from firstshot.systems.thuee_scratch.settings import MAN, NFCDEE

METHODS = (
    MULTIVIEW,
    ENCODER_KNN,
    MULTIRES,
    BEATS_LORA,
    EAT_LORA,
    BEATS_BANDS,
    BEATS_LORA_BANDS,
    AUTOENCODER,
    MAX_GMM,
    TWFR_GMM,
    TWFR_PERTURB,
    PANNS,
    MAN,
    NFCDEE,
    *ENCODERS,
)

SYSTEMS = {system: method for method in METHODS for system in method.systems}


def _thuee(number: int, variant: str, suffix: str | None) -> Ensemble:
    encoders = [] if suffix is None else [method.name + suffix for method in ENCODERS]
    summary = f"THUEE Ensemble-{number}: MobileAnoNet and WSP-NFCDEE {variant}"
    return Ensemble(summary, dict.fromkeys([MAN.name, NFCDEE.name, *encoders], 1.0))


def _ours(*others: str) -> Ensemble:
    return Ensemble(f"Ours: multiview with {' and '.join(others)}", dict.fromkeys([MULTIVIEW.name, *others], 1.0))


ENSEMBLES = {
    "gisp_ensemble": Ensemble(
        "GISP System 4: Systems 1 to 3", dict.fromkeys([MAX_GMM.name, TWFR_GMM.name, PANNS.name], 1.0)
    ),
    "thuee_ensemble1": _thuee(1, "alone", None),
    "thuee_ensemble2": _thuee(2, "with the four encoders, tf-none", "_tf_none"),
    "thuee_ensemble3": _thuee(3, "with the four encoders, tf-min", "_tf_min"),
    "thuee_ensemble4": _thuee(4, "with the four encoders, mean-min", ""),
    "firstshot_ensemble1": _ours(MULTIRES.name),
    "firstshot_ensemble2": _ours(ENCODER_KNN.name),
    "firstshot_ensemble3": _ours(MULTIRES.name, EAT_LORA.name),
}


class Entry(NamedTuple):
    """One submission zip."""

    systems: tuple[str, ...]  # in the zip's order
    needs_all: bool = True  # otherwise it is packaged with the first of them that ran
    far_first: tuple[str, ...] = ()  # those that go to the front where there is a far microphone


# By published scores. Over 2020 to 2024, ASDKit has 71.1, 70.8 and 70.2 for the first three, and 61.4 for frozen BEATs.
# With 2026's far microphone, the two `bands` recipes have 70.7 and 66.8 in one unofficial run. Our ensembles have no
# such score, and stand behind their best members.
_BEST_FIRST = (
    *("eat_lora", "beats_lora", "multires", "firstshot_ensemble3", "beats_lora_bands"),
    *("firstshot_ensemble1", "beats_bands", "firstshot_ensemble2", "multiview"),
)
ENTRIES = {
    "firstshot": Entry(_BEST_FIRST, False, far_first=("beats_lora_bands", "beats_bands", "firstshot_ensemble3")),
    "gisp": Entry(("gisp_max_gmm", "gisp_twfr_gmm", "gisp_panns", "gisp_ensemble")),
    "thuee": Entry(("thuee_ensemble1", "thuee_ensemble2", "thuee_ensemble3", "thuee_ensemble4")),
}
