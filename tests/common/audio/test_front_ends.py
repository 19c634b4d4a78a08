import numpy as np
import pytest
from scipy.signal import istft, lfilter, stft

from firstshot.common.audio.front_ends import FAR_SUBTRACTED, FrontEnd, subtract_far
from firstshot.common.audio.reading import audio_from
from firstshot.common.errors import InputError


def room(frames=48_000):
    machine, noise = np.random.default_rng(0).normal(0, 0.02, (2, frames))
    return np.float32([machine, machine + lfilter([0, 0, 4, 0, -2], 1, noise), 5 * noise])


def test_the_subtraction_follows_its_formula_and_leaves_the_machine():
    machine, near, far = room(96 * 512)
    near_bins, far_bins = stft(np.float64([near, far]), nperseg=1024, boundary="even")[2]
    transfer = (near_bins * far_bins.conj()).sum(axis=1) / np.square(abs(far_bins)).sum(axis=1)
    result = subtract_far(near, far, 16_000)
    np.testing.assert_allclose(result, istft(near_bins - transfer[:, None] * far_bins)[1], atol=1e-6)
    assert result.dtype == np.float32 and np.std(result - machine) < np.std(near - machine) / 20


@pytest.mark.parametrize("gain", [1e-6, 2.0**30])
def test_the_level_does_not_matter(gain):
    _, near, far = room()
    scaled = subtract_far(near * np.float32(gain), far * np.float32(gain), 16_000)
    np.testing.assert_allclose(scaled / gain, subtract_far(near, far, 16_000), atol=1e-6)


@pytest.mark.parametrize("gain", [0, 1, -1, 0.3])
def test_a_silent_far_channel_or_a_copy_leaves_the_near_one(gain):
    near = room()[1]
    in_16_bits = np.round(near * np.float32(gain) * 2**15) / 2**15
    np.testing.assert_array_equal(subtract_far(near, in_16_bits, 16_000), near)
    assert not subtract_far(0 * near, in_16_bits, 16_000).any()


def test_an_offset_that_both_share_does_not_make_them_copies():
    machine, near, far = room() / 100
    assert np.std(subtract_far(near + 0.5, far + 0.5, 16_000) - machine) < np.std(near - machine) / 5


@pytest.mark.parametrize(
    ("frames", "rate"), [(20 * 512 + 511, 16_000), (20 * 512 + 1, 16_000), (30_000, 44_100), (2_000, 8_000)]
)
def test_no_length_ends_in_a_click(frames, rate):
    _, near, far = room(frames)
    result = subtract_far(near, far, rate)
    assert result.shape == near.shape and abs(result).max() < abs(near).max()


def test_the_chosen_channel_is_the_near_one_and_a_mono_clip_is_refused():
    _, near, far = room()
    (sound,) = FAR_SUBTRACTED([audio_from([far, near], 16_000, channel=1)])
    np.testing.assert_array_equal(sound.read(16_000), subtract_far(near, far, 16_000))
    with pytest.raises(InputError, match=r"has one channel.*near and a far microphone"):
        FAR_SUBTRACTED([audio_from(near, 16_000)])[0].read(16_000)


def test_a_sound_is_computed_once_for_its_pieces_never_for_its_key_and_again_once_it_is_dropped():
    calls = []
    halved = FrontEnd("halved", lambda audio: calls.append(audio) or audio.read(16_000) / 2)
    first, second = halved([audio_from(each, 16_000) for each in room()[:2]], kept_bytes=4 * 48_000)
    assert first.fingerprint != second.fingerprint and not calls
    pieces = [each.read(16_000) for each in first.windows(1)]
    np.testing.assert_array_equal(np.concatenate(pieces), room()[0] / 2)
    assert len(first.read(8_000)) == 24_000 and len(calls) == 1
    second.read(16_000), first.read(16_000)
    assert len(calls) == 3
