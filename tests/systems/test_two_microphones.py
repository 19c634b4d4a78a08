"""`multiview` with a near and a far microphone."""

import numpy as np
import pytest
import scipy.signal
import soundfile

from firstshot.common.audio.denoising import WITHOUT_NOISE
from firstshot.common.audio.front_ends import FAR_SUBTRACTED
from firstshot.common.audio.reading import audio_from
from firstshot.common.errors import InputError
from firstshot.detector import Detector

RATE = 16_000
LOW, HIGH = (
    scipy.signal.butter(8, hertz, kind, fs=RATE, output="sos") for hertz, kind in [(2000, "low"), (5000, "high")]
)


def parts(seed, seconds=2, whine=0.0):
    """A machine, and a noise that drowns it below 2 kHz, with a tone of any pitch."""
    rng, time = np.random.default_rng(seed), np.arange(round(seconds * RATE)) / RATE
    machine = rng.normal(0, 0.01, len(time)) + whine * np.sin(2 * np.pi * 1030 * time)
    noise = scipy.signal.sosfilt(LOW, rng.normal(0, rng.uniform(0.1, 0.2), len(time)))
    return machine, noise + 0.05 * np.sin(2 * np.pi * rng.uniform(200, 1800) * time)


def recorded(machine, noise):
    """The noise reaches the far microphone first, and the machine is 14 dB fainter there."""
    return np.float32([machine + np.roll(noise, 9), 0.2 * np.roll(machine, 20) + noise]).T


def sound_of(front_end, samples):
    return front_end([audio_from(samples, RATE)])[0].read(RATE)


TRAIN = [recorded(*parts(seed)) for seed in range(16)]
FAULTY = [recorded(*parts(seed, whine=0.01)) for seed in range(20, 24)]


@pytest.fixture(scope="module")
def both():
    return Detector(front_end="both").fit(TRAIN, RATE)


def test_the_noise_goes_and_the_machine_stays_where_the_plain_subtraction_cancels_it():
    machine, noise = parts(0, seconds=10)
    ours, plain = (sound_of(each, recorded(machine, noise)) for each in (WITHOUT_NOISE, FAR_SUBTRACTED))
    assert scipy.signal.sosfilt(LOW, ours).std() < 0.1 * noise.std()
    ours, plain, machine = (scipy.signal.sosfilt(HIGH, each).std() for each in (ours, plain, machine))
    assert ours > 0.85 * machine > 5 * plain


def test_a_fault_under_the_noise_is_heard_and_explained_only_with_both(both):
    assert Detector(channel=0).fit(TRAIN, RATE).predict(FAULTY, RATE).mean() <= 0.5
    assert both.predict(FAULTY, RATE).all()
    assert both.predict([recorded(*parts(seed)) for seed in range(30, 42)], RATE).mean() <= 0.25
    both.save("model")
    soundfile.write("new.wav", np.concatenate(FAULTY), RATE, "FLOAT")
    loaded = Detector.load("model")
    findings = list(loaded.detect("new.wav"))
    np.testing.assert_allclose([each.score for each in findings], both.decision_function(FAULTY, RATE), rtol=1e-5)
    assert all(each.explanation.low_hz <= 1030 <= each.explanation.high_hz for each in findings)


def test_transform_gives_the_features_of_the_cleaned_sound(both):
    cleaned = [sound_of(WITHOUT_NOISE, each) for each in TRAIN]
    expected = Detector().fit(cleaned, RATE).transform(cleaned[:2], RATE)
    np.testing.assert_allclose(both.transform(TRAIN[:2], RATE), expected, rtol=1e-5)


@pytest.mark.parametrize("gain", [0, 1, -0.5])
def test_a_silent_or_identical_far_channel_gives_the_near_scores(gain):
    near = [each[:4000, 0] for each in TRAIN[:6]]
    stereo = [np.column_stack([each, gain * each]) for each in near]
    expected = Detector().fit(near[:5], RATE).decision_function(near[5:], RATE)
    assert Detector(front_end="both").fit(stereo[:5], RATE).decision_function(stereo[5:], RATE) == expected


def test_silence_gets_a_score_and_one_channel_an_error(both):
    assert np.isfinite(both.decision_function([np.zeros((RATE, 2)), TRAIN[0] * [0, 1]], RATE)).all()
    with pytest.raises(InputError, match="one channel"):
        both.decision_function(TRAIN[0][:, 0], RATE)
