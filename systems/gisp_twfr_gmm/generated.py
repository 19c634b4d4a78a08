"""System 2 of the GISP report: r is chosen on clips that a fine-tuned AudioLDM generates."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import soundfile

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.parallel import extract, one_blas_thread
from firstshot.common.audio.reading import MIN_SECONDS
from firstshot.common.audio.tracks import resample
from firstshot.common.dcase.clip_names import parse_name
from firstshot.common.errors import InputError
from firstshot.common.nets.device import Compute, seeded
from firstshot.common.nets.weights import to_arrays, to_tensors
from firstshot.common.state import State
from firstshot.common.storage.cache import digest, seed_for
from firstshot.common.system import Fit, TrainingData
from firstshot.systems.gisp_twfr_gmm.settings import GeneratorSettings, proxy_files
from firstshot.systems.gisp_twfr_gmm.system import GaussianSystem, Proxies

if TYPE_CHECKING:
    from firstshot.systems.gisp_twfr_gmm.audioldm import AudioLdm

# All three are judgements.
SILENCE_DB = 40  # below a clip's loudest moment
CLIPS_AT_ONCE = 16  # are generated and cached together
LEVEL_CLIPS = 50  # of the real ones, whose median level the proxies get

# The challenge's abbreviations, which mean nothing to a text encoder.
_WORDS = {
    "ac": "acceleration",
    "bkg": "background",
    "f-n": "factory noise",
    "loc": "location",
    "m-n": "mixed noise",
    "mic": "microphone",
    "n-lv": "noise level",
    "pat": "pattern",
    "spd": "speed",
    "vel": "velocity",
    "volt": "voltage",
    "wt": "weight",
}


class GeneratedSystem(GaussianSystem[GeneratorSettings]):
    _tuned: tuple[State, "AudioLdm"] | None = None  # the generator that was last rebuilt

    def train(self, data: TrainingData) -> State:
        if self.settings.proxies:
            return State()
        taught = [each for unit in data.labelled for each in unit.test]
        anomalous = [each for each in taught if each.anomalous]
        normal = [each for each in taught if not each.anomalous]
        pools = [self._few(data.fitted) + self._few(normal), self._few(anomalous)]
        clips = [each for pool in pools for each in pool]
        # Both pools fill an equal share of the batches, since the anomalies are few.
        chances = np.concatenate([np.full(len(pool), 1 / len(pool) / len(pools)) for pool in pools])
        audio, captions = [each.audio for each in clips], [caption(each, bool(each.anomalous)) for each in clips]
        with seeded(self.context.seed, self.context.threads, self._compute.device):
            model = self._base_model()
            weights = model.tuned_weights(self.settings.lora_rank)
            log = model.fine_tune(list(weights.values()), audio, captions, chances, self.settings, self.context)
        teachers = sorted({unit.machine for unit in data.labelled})
        return State(to_arrays(weights), {"anomalies_learnt_from": teachers, "_rate": model.rate, **log})

    def fit(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> Fit:
        machine, section, rate = clips[0].machine, clips[0].section, self.settings.sample_rate
        if self.settings.proxies:
            normal, anomalous = proxy_files(Path(self.settings.proxies), machine, section)
            return self._fit_on(clips, [each.read(rate) for each in normal], [each.read(rate) for each in anomalous])
        (proxies, captions), own_rate = self._generate(network, clips), network.notes["_rate"]
        waveforms = [resample(each * np.float32(2**-15), own_rate, rate) for each in proxies]
        fit = self._fit_on(clips, waveforms[::2], waveforms[1::2])
        return replace(fit, attachments=as_files(proxies, captions, own_rate, f"proxies/{machine}/{section}"))

    def _fit_on(self, clips: Sequence[Clip], normal: list[np.ndarray], anomalous: list[np.ndarray]) -> Fit:
        # AudioLDM knows clips only at one peak level, and the Gaussian would score that before anything else.
        sampled = clips[:: math.ceil(len(clips) / LEVEL_CLIPS)]
        real = [each.audio.read(self.settings.sample_rate).std() for each in sampled]
        gain = np.float32(np.median(real) / max(np.median([each.std() for each in normal]), 1e-9))

        def features(waveforms: list[np.ndarray]) -> np.ndarray:
            pooled = extract(lambda each: self.feature.of_waveform(gain * each), waveforms, self.context.threads)
            return np.stack(list(pooled))

        with one_blas_thread():
            proxies = Proxies(features(normal), features(anomalous))
            return self.fit_with(clips, proxies, self.settings.standard_errors)

    def _generate(self, network: State, clips: Sequence[Clip]) -> tuple[list[np.ndarray], list[str]]:
        """16-bit clips and their captions: normal and anomalous in turn, with the attributes of a training clip."""
        seed = self.context.seed
        rows = np.resize(np.random.default_rng(seed).permutation(len(clips)), self.settings.proxy_pairs).tolist()
        captions = [caption(clips[row], anomalous) for row in rows for anomalous in (False, True)]
        seeds, proxies = [seed_for(seed, index) for index in range(len(captions))], []
        for start in range(0, len(captions), CLIPS_AT_ONCE):
            batch = slice(start, start + CLIPS_AT_ONCE)
            for samples in self._sample(network, captions[batch], seeds[batch]):
                proxies.append((trimmed(samples, network.notes["_rate"]) * 32_767).round().astype(np.int16))
            self.context.report(len(proxies) / len(captions))
        return proxies, captions

    def _sample(self, network: State, captions: list[str], seeds: list[int]) -> np.ndarray:
        settings = self.settings

        def generate() -> State:
            with seeded(seeds[0], self.context.threads):
                clips = self._tuned_model(network).sample(captions, seeds, settings, self._compute)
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
        if self._tuned is None or self._tuned[0] is not network:
            model = self._base_model()
            model.tuned_weights(self.settings.lora_rank)
            model.unet.load_state_dict(to_tensors(network.arrays), strict=False)
            self._tuned = network, model
        return self._tuned[1]

    def _base_model(self) -> "AudioLdm":
        # diffusers takes seconds to import, and a supplied folder needs none of it.
        from firstshot.systems.gisp_twfr_gmm.audioldm import AudioLdm, untrained_audioldm

        return AudioLdm.load(self.settings.model) if self.settings.is_pretrained else untrained_audioldm()

    def _few(self, clips: Sequence[Clip]) -> list[Clip]:
        """At most `clips_per_machine` of each machine."""
        chosen = []
        for machine in dict.fromkeys(each.machine for each in clips):
            own = [each for each in clips if each.machine == machine]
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


def caption(clip: Clip, anomalous: bool) -> str:
    """Such as "The normal sound of a toy car with speed 31V and microphone 1."."""
    machine = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", clip.machine).lower()
    details = [f"{_WORDS.get(name, name)} {value.replace('_', ' ')}" for name, value in clip.conditions]
    parsed = parse_name(clip.name)
    if parsed and (parsed.has_id or int(parsed.section)):
        details.append(f"id {parsed.section}")
    ending = f" with {' and '.join(details)}" if details else ""
    return f"The {'anomaly' if anomalous else 'normal'} sound of a {machine}{ending}."


def as_files(clips: Sequence[np.ndarray], captions: Sequence[str], rate: int, folder: str) -> dict[str, bytes]:
    """For `Fit.attachments`, in the form that the setting `proxies` reads. A pair of clips shares a number."""
    names = [f"{'anomaly' if index % 2 else 'normal'}_{index // 2:04d}.wav" for index in range(len(clips))]
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows([("file", "caption"), *zip(names, captions, strict=True)])
    files = {f"{folder}/captions.csv": table.getvalue().encode()}
    for name, samples in zip(names, clips, strict=True):
        content = io.BytesIO()
        soundfile.write(content, samples, rate, "PCM_16", format="WAV")
        files[f"{folder}/{name}"] = content.getvalue()
    return files
