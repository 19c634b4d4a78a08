"""Settings of Max-GMM. The defaults are the report's and its authors' code's, except where marked as ours."""

from pydantic import Field

from firstshot.common.method import Method, Settings


class GaussianSettings(Settings):
    sample_rate: int = Field(16_000, ge=8_000, le=192_000)
    fft_size: int = Field(1024, ge=64, le=16_384)
    hop: int = Field(512, ge=16)
    bands: int = Field(128, ge=8, le=512)
    smote_ratio: float = Field(0.2, ge=0, le=1)  # target to source clips after oversampling; 0 turns SMOTE off
    smote_neighbours: int = Field(3, ge=1)
    regulariser: float = Field(1e-6, gt=0)
    shrinkage: float = Field(0.1, gt=0, le=1)  # ours; only with fewer than two real clips for each band


MAX_GMM = Method(
    name="gisp_max_gmm",
    implementation="firstshot.systems.gisp_twfr_gmm.system:MaxGmmSystem",
    systems={"gisp_max_gmm": "GISP System 1: one Gaussian on max-pooled log-mel, with SMOTE"},
    settings=GaussianSettings,
    description={
        "acoustic_features": "log-mel energies",
        "data_augmentation": "SMOTE",
        "aggregation_method": "maximum",
        "machine_learning_method": "GMM",
        "domain_generalization_method": "oversampling of the target domain",
    },
)
