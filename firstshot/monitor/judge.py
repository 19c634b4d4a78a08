"""From windows to findings: the score, the status and the explanation of each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from firstshot.common.audio.parallel import extract
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.calibration import FAR_DEVIATIONS, MIN_SPREAD
from firstshot.detector.detector import Detector
from firstshot.detector.levels import Gain, Loudness
from firstshot.monitor.finding import Finding, Limits, Status, Window
from firstshot.systems.multiview.settings import MULTIVIEW

Channels = tuple[int, ...]

# Healthy real machines stayed under 3 but for a way of running that training lacked, and a real valve's faults had 3
# to 6. The score is in its experts' deviations already, and how widely it spreads tells only how well those agree.
MULTIVIEW_LIMITS = Limits(far=3.2, gross=9)
# Other systems' far is FAR_DEVIATIONS of the calibration scores, or more if they have a long tail, as a washer's have.
FAR_QUANTILE, GROSS_TIMES = 0.99, 3


class LoadedWindow(NamedTuple):
    """A window that has been read."""

    window: Window
    audio: Audio  # in memory
    troubles: dict[int, Status | None]  # for each channel that is to be judged
    loudness: dict[int, Loudness]  # likewise

    @property
    def channels(self) -> Channels:
        return tuple(self.troubles)

    @property
    def signature(self) -> int:
        return sum(each.signature for each in self.loudness.values())

    def on_working_channels(self) -> "LoadedWindow":
        return self._replace(troubles={channel: None for channel, trouble in self.troubles.items() if not trouble})


class Judge:
    def __init__(self, detector: Detector, false_alarm_rate: float | None, channel: int | None, device: str) -> None:
        self.profile = detector.profile_
        self.false_alarm_rate = detector.false_alarm_rate if false_alarm_rate is None else false_alarm_rate
        self.channels = tuple(detector.fitted_.channels) if channel is None else (channel,)
        self.calibration = detector.calibration(self.false_alarm_rate, self.channels)
        self.detector = detector
        is_chosen = {channel, detector.channel, *(each.recipe.channel for each in detector.fitted_.members)} != {None}
        is_mono = self.channels == (0,) and all(each.channels == 1 for each in self.profile.recorders)
        # A model of mono recordings cannot know which channel of a new one is its microphone.
        self.hears_all = is_mono and not is_chosen
        self._context = replace(detector.new_context(), device=device)
        self.threads = self._context.threads
        self.healthy_scores = detector.assess([], self.channels)[0].unseen  # of training windows
        self.limits = {channel: self._limits(channel) for channel in self.channels}
        self.far = max(each.far for each in self.limits.values())

    def _limits(self, channel: int) -> Limits:
        """On the scale of the scores that are given out, which for several channels are in deviations."""
        fitted, scored = self.detector.fitted_, self.detector.assess([], [channel])[0]
        own, recipe = scored.calibrate(self.false_alarm_rate), fitted.members[0].recipe
        if recipe.method is MULTIVIEW and not recipe.backend and not fitted.ensembles:
            limits = np.array(MULTIVIEW_LIMITS)
        else:
            groups = np.arange(len(scored.calibration)) if scored.groups is None else scored.groups
            others = scored.calibration[groups != groups[np.nanargmax(scored.calibration)]]  # no one stretch sets it
            tail = np.nanquantile([own.location, *others], FAR_QUANTILE) - own.location
            limits = own.location + max(FAR_DEVIATIONS * own.spread, tail) * np.array([1, GROSS_TIMES])
        limits = own.standardise(limits) if len(self.channels) > 1 else limits
        return Limits(*np.maximum(limits, self.calibration.threshold).tolist())

    def load(self, window: Window) -> LoadedWindow:
        """Read it. A file that has changed or is damaged raises `InputError` here, and not later."""
        self.detector.require_channels(window.audio)
        audio = window.audio.loaded()
        channels = [each for each in range(audio.channels) if each in self.channels or self.hears_all]
        loudness = {each: Loudness.of(audio.on_channel(each)) for each in channels}
        if self.hears_all:  # a copy of a channel is no further microphone
            firsts = {(own.signature, own.level_db): each for each, own in reversed(loudness.items())}
            loudness = {each: own for each, own in loudness.items() if each in firsts.values()}
        return LoadedWindow(window, audio, {each: self._trouble(each, own) for each, own in loudness.items()}, loudness)

    def _trouble(self, channel: int, loudness: Loudness) -> Status | None:
        if self.profile.on(channel).has_no_signal(loudness):
            return Status.NO_SIGNAL
        return Status.CLIPPED if self.profile.on(channel).is_clipped(loudness) else None

    def findings(self, batch: Sequence[LoadedWindow]) -> list[Finding]:
        """One for each window. One dead microphone does not stop the others from being judged."""
        findings = self._judged(batch)
        rows = [row for row, each in enumerate(batch) if any(each.troubles.values()) and None in each.troubles.values()]
        for row, working in zip(rows, self._judged([batch[row].on_working_channels() for row in rows]), strict=True):
            findings[row] = replace(findings[row], other_channels=working)
        return findings

    def _judged(self, batch: Sequence[LoadedWindow]) -> list[Finding]:
        found: dict[int, Finding] = {}
        for channels in {each.channels for each in batch}:
            rows = [row for row, each in enumerate(batch) if each.channels == channels]
            found |= zip(rows, self._judged_on(channels, [batch[row] for row in rows]), strict=True)
        self._context.memo.clear()  # explaining needed the features of this batch again
        return [found[row] for row in range(len(batch))]

    def _judged_on(self, channels: Channels, batch: Sequence[LoadedWindow]) -> list[Finding]:
        audio = [each.audio for each in batch]
        scored = self._scores(channels, audio)
        findings = [self._first_finding(loaded, *own) for loaded, own in zip(batch, scored, strict=True)]

        anomalies = [row for row, each in enumerate(findings) if each.status is Status.ANOMALY]
        estimates = extract(self._gains, [batch[row] for row in anomalies], self.threads, clips_per_batch=4)
        gains = {row: own for row, own in zip(anomalies, estimates, strict=True) if own}
        undone = [_without(audio[row], own) for row, own in gains.items()]
        for row, own, rescored in zip(gains, undone, self._scores(channels, undone), strict=True):
            findings[row] = self._with_gain_undone(findings[row], gains[row], *rescored)
            if findings[row].status is Status.ANOMALY and findings[row].gain_db is not None:
                audio[row] = own  # so that the explanation tells what else has changed

        flagged = [own.on_channel(each.channel) for own, each in zip(audio, findings, strict=True) if each.flagged]
        explanations = iter(self.detector.explain(flagged, self._context))
        return [replace(each, explanation=next(explanations)) if each.flagged else each for each in findings]

    def _scores(self, channels: Channels, audio: Sequence[Audio]) -> list[tuple[float, int]]:
        """Each score, with the channel that gave it. Those of fewer channels are put on the scale of all."""
        if self.hears_all and len(channels) > 1:
            return list(map(max, *(self._scores((each,), audio) for each in channels)))
        scored, winners = self.detector.assess(audio, channels, self._context)
        scores = scored.test
        if channels != self.channels and not self.hears_all:
            own = scored.calibrate(self.false_alarm_rate)
            stretch = self.calibration.spread / max(own.spread, MIN_SPREAD)
            scores = self.calibration.threshold + stretch * (scores - own.threshold)
        return list(zip(scores.tolist(), winners, strict=True))

    def _first_finding(self, loaded: LoadedWindow, score: float, channel: int) -> Finding:
        flagged = score > self.calibration.threshold
        profile, loudness = self.profile.on(channel), loaded.loudness[channel]
        status = Status.ANOMALY if flagged else Status.NORMAL
        limits, microphones = (self.limits[0], len(loaded.channels)) if self.hears_all else (self.limits[channel], 1)
        finding = Finding(loaded.window, channel, score, flagged, status, score, limits, microphones=microphones)
        for status in (Status.NO_SIGNAL, Status.CLIPPED):
            if affected := [each for each, trouble in loaded.troubles.items() if trouble is status]:
                return replace(finding, channel=affected[0], status=status)
        if flagged and profile.quietness.drops_out(loudness):  # even a short gap can raise a score far
            return replace(finding, status=Status.NO_SIGNAL, is_interrupted=True)
        is_interrupted = profile.quietness.is_interrupted(loudness)
        return replace(finding, is_interrupted=is_interrupted, is_resting=loudness.level_db < profile.resting_db)

    def _gains(self, loaded: LoadedWindow) -> dict[int, Gain]:
        """Of the channels whose level has moved further than healthy windows' do."""
        gains = {channel: self.profile.gain_of(loaded.audio.on_channel(channel)) for channel in loaded.channels}
        return {key: gain for key, gain in gains.items() if abs(gain.decibels) >= self.profile.on(key).least_gain_db}

    def _with_gain_undone(self, finding: Finding, gains: dict[int, Gain], score: float, channel: int) -> Finding:
        if score >= finding.score or finding.channel not in gains:
            return finding
        finding = replace(finding, score_without_gain=score)
        if score <= self.calibration.threshold:
            return replace(finding, status=Status.LEVEL_CHANGE, gain_db=gains[finding.channel].decibels)
        gain = gains.get(channel)
        return replace(finding, channel=channel, gain_db=gain.decibels if gain and gain.is_flat else None)


def _without(audio: Audio, gains: dict[int, Gain]) -> Audio:
    """With each channel's gain undone."""
    samples = audio.read_channels(audio.native_rate)
    for channel, gain in gains.items():
        samples[channel] *= np.float32(10 ** (-gain.decibels / 20))
    return audio.with_samples(samples)
