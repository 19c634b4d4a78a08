"""System 2 of the GISP report: r is chosen on clips that a fine-tuned AudioLDM generates."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.parallel import extract, one_blas_thread
from firstshot.common.audio.reading import MIN_SECONDS, resample
from firstshot.common.errors import InputError
from firstshot.common.nets.device import Compute, seeded
from firstshot.common.nets.weights import to_arrays, to_tensors
from firstshot.common.state import State
from firstshot.common.storage.cache import digest, seed_for
from firstshot.common.system import Fit, TrainingData
from firstshot.systems.gisp_twfr_gmm.captions import caption
from firstshot.systems.gisp_twfr_gmm.proxy_folder import Proxy, as_files, proxy_files
from firstshot.systems.gisp_twfr_gmm.search import Proxies
from firstshot.systems.gisp_twfr_gmm.settings import GeneratorSettings
from firstshot.systems.gisp_twfr_gmm.system import GaussianSystem

if TYPE_CHECKING:
    from firstshot.systems.gisp_twfr_gmm.audioldm import AudioLdm

SILENCE_DB = 40  # below a clip's loudest moment
CLIPS_AT_ONCE = 16
LEVEL_CLIPS = 50


class GeneratedSystem(GaussianSystem[GeneratorSettings]):
    _tuned: tuple[State, "AudioLdm"] | None = None  # the generator that was last rebuilt

    def train(self, data: TrainingData) -> State:
        if self.settings.proxies:
            return State()
        from firstshot.systems.gisp_twfr_gmm.diffusion import fine_tune, tuned_weights

        taught = [each for unit in data.labelled for each in unit.test]
        anomalous = [each for each in taught if each.anomalous]
        normal = [each for each in taught if not each.anomalous]
        pools = [self._few(data.fitted) + self._few(normal), self._few(anomalous)]
        with seeded(self.context.seed, self.context.threads, self._compute.device):
            model = self._base_model()
            weights = tuned_weights(model, self.settings.lora_rank)
            log = fine_tune(model, list(weights.values()), pools, self.settings, self.context)
        teachers = sorted({unit.machine for unit in data.labelled})
        return State(to_arrays(weights), {"anomalies_learnt_from": teachers, "_rate": model.rate, **log})

    def fit(self, network: State, recordings: Sequence[Clip], held_out: np.ndarray) -> Fit:
        machine, section, rate = recordings[0].machine, recordings[0].section, self.settings.sample_rate
        if self.settings.proxies:
            normal, anomalous = proxy_files(Path(self.settings.proxies), machine, section)
            return self._fit_on(
                recordings, [each.read(rate) for each in normal], [each.read(rate) for each in anomalous]
            )
        proxies, own_rate = self._generate(network, recordings), network.notes["_rate"]
        waveforms = [resample(each.samples * np.float32(2**-15), own_rate, rate) for each in proxies]
        fit = self._fit_on(recordings, waveforms[::2], waveforms[1::2])
        return replace(fit, attachments=as_files(proxies, own_rate, machine, section))

    def _fit_on(self, recordings: Sequence[Clip], normal: list[np.ndarray], anomalous: list[np.ndarray]) -> Fit:
        # AudioLDM knows clips only at one peak level, and the Gaussian would score that before anything else.
        sampled = recordings[:: math.ceil(len(recordings) / LEVEL_CLIPS)]
        real = [each.audio.read(self.settings.sample_rate).std() for each in sampled]
        gain = np.float32(np.median(real) / max(np.median([each.std() for each in normal]), 1e-9))

        def features(waveforms: list[np.ndarray]) -> np.ndarray:
            pooled = extract(lambda each: self.feature.of_waveform(gain * each), waveforms, self.context.threads)
            return np.stack(list(pooled))

        with one_blas_thread():
            proxies = Proxies(features(normal), features(anomalous))
            return self.fit_with(recordings, proxies, self.settings.standard_errors)

    def _generate(self, network: State, recordings: Sequence[Clip]) -> list[Proxy]:
        """Pairs that differ in one word of the caption, each with the attributes of a training clip."""
        seed = self.seed_of(recordings)
        order = np.random.default_rng(seed).permutation(len(recordings))
        rows = np.resize(order, self.settings.proxy_pairs).tolist()
        wanted = [(anomalous, caption(recordings[row], anomalous)) for row in rows for anomalous in (False, True)]
        proxies: list[Proxy] = []
        for start in range(0, len(wanted), CLIPS_AT_ONCE):
            batch = wanted[start : start + CLIPS_AT_ONCE]
            seeds = [seed_for(seed, start + index) for index in range(len(batch))]
            clips = self._sample(network, [text for _, text in batch], seeds)
            for (anomalous, text), clip in zip(batch, clips, strict=True):
                samples = (trimmed(clip, network.notes["_rate"]) * 32_767).round().astype(np.int16)
                proxies.append(Proxy(anomalous, text, samples))
            self.context.report(len(proxies) / len(wanted))
        return proxies

    def _sample(self, network: State, captions: list[str], seeds: list[int]) -> np.ndarray:
        from firstshot.systems.gisp_twfr_gmm.diffusion import sample

        settings = self.settings

        def generate() -> State:
            with seeded(seeds[0], self.context.threads):
                clips = sample(self._tuned_model(network), captions, seeds, settings, self._compute)
            return State({"clips": np.stack(clips)})

        sampling = settings.sampling_steps, settings.guidance
        key = digest(self.context.checkpoint_key, network.checksum, captions, seeds, sampling)
        clips = self.context.cache.fetch("proxies", key, generate).arrays["clips"]
        if not np.isfinite(clips).all():
            raise InputError(f"The tuned generator gives NaN. Lower {self.name}.learning_rate with --set.")
        return clips

    @cached_property
    def _compute(self) -> Compute:
        return Compute.choose(self.context.device, self.settings.precision)

    def _tuned_model(self, network: State) -> "AudioLdm":
        from firstshot.systems.gisp_twfr_gmm.diffusion import tuned_weights

        if self._tuned is None or self._tuned[0] is not network:
            model = self._base_model()
            tuned_weights(model, self.settings.lora_rank)
            model.unet.load_state_dict(to_tensors(network.arrays), strict=False)
            self._tuned = network, model
        return self._tuned[1]

    def _base_model(self) -> "AudioLdm":
        # diffusers takes seconds to import, and a supplied folder needs none of it.
        from firstshot.systems.gisp_twfr_gmm.audioldm import AudioLdm
        from firstshot.systems.gisp_twfr_gmm.untrained import untrained_audioldm

        return AudioLdm.load(self.settings.model) if self.settings.is_pretrained else untrained_audioldm()

    def _few(self, recordings: Sequence[Clip]) -> list[Clip]:
        """At most `clips_per_machine` of each machine."""
        chosen = []
        for machine in dict.fromkeys(each.machine for each in recordings):
            own = [each for each in recordings if each.machine == machine]
            rows = np.random.default_rng(seed_for(self.context.seed, machine)).permutation(len(own))
            chosen += [own[row] for row in rows[: self.settings.clips_per_machine or None].tolist()]
        return chosen


def trimmed(samples: np.ndarray, rate: int) -> np.ndarray:
    """Without the silence at its ends, which the generator learns from padded clips. Pauses inside it stay."""
    size = rate // 50
    energy = np.add.reduceat(np.square(samples), np.arange(0, len(samples), size))
    audible = np.flatnonzero(energy >= energy.max() * 10 ** (-SILENCE_DB / 10))
    kept = samples[audible[0] * size : (audible[-1] + 1) * size]
    return kept if len(kept) >= MIN_SECONDS * rate else samples
