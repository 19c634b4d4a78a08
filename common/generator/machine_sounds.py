"""Four kinds of imaginary machine, each with three faults. Their figures are made up, and measure nothing real."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.fft

RATE = 16_000
FAULTS_PER_KIND = 3


@dataclass(frozen=True)
class Take:
    """One recording of one machine, and the means to shape sound for it."""

    rng: np.random.Generator
    time: np.ndarray  # seconds
    resonances: np.ndarray  # Hz, from low to high: the housing's, the same in every take of a machine
    speed: float  # relative to nominal
    faults: np.ndarray  # the severity of each of the kind's faults; all 0 for a normal clip

    def noise(self, gain: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Noise of unit power, with an amplitude spectrum that follows `gain(Hz)`."""
        frequencies = scipy.fft.rfftfreq(len(self.time), 1 / RATE)
        shaped = scipy.fft.irfft(scipy.fft.rfft(self.rng.normal(size=len(self.time))) * gain(frequencies))
        return shaped / shaped.std()

    def band(self, centre: float, width: float) -> np.ndarray:
        return self.noise(lambda frequency: 1 / (1 + ((frequency - centre) / width) ** 2))

    def cycles(self, frequency: float | np.ndarray) -> np.ndarray:
        """Turns made at `frequency` Hz, with the slow wander that every motor has."""
        wander = 1 + 0.004 * self.band(0, 1.5)
        return self.rng.random() + np.cumsum(frequency * wander) / RATE

    def harmonics(self, cycles: np.ndarray, count: int) -> np.ndarray:
        orders = np.arange(1, count + 1)[:, None]
        return (np.sin(2 * np.pi * (orders * cycles + self.rng.random((count, 1)))) / orders).sum(axis=0)

    def impacts(self, times: np.ndarray, modes: np.ndarray, decay: float) -> np.ndarray:
        """Blows of varying force, each of which rings the `modes` for about `decay` seconds."""
        ringing_time = np.arange(int(6 * decay * RATE)) / RATE
        sound = np.zeros(len(self.time) + len(ringing_time))
        for start in (times[times < self.time[-1]] * RATE).astype(int):
            force = self.rng.uniform(0.7, 1.3, (len(modes), 1))
            ring = (force * np.sin(2 * np.pi * modes[:, None] * ringing_time)).mean(axis=0)
            sound[start : start + len(ring)] += (ring + 0.2 * self.rng.normal(size=len(ring))) * np.exp(
                -ringing_time / decay
            )
        return sound[: len(self.time)]

    def once_per_cycle(self, cycles: np.ndarray) -> np.ndarray:
        return self.time[1:][np.diff(np.floor(cycles)) > 0]


def harmonic(take: Take) -> np.ndarray:
    """A seven-bladed fan. Faults: imbalance, a whining bearing, a chipped blade."""
    imbalance, whine, chip = take.faults
    shaft = take.cycles(take.resonances[0] / 20 * take.speed)
    sound = take.harmonics(7 * shaft, 10) + 0.6 * take.speed * take.band(take.resonances[1], 900)
    sound *= 1 + (0.05 + 0.5 * imbalance) * np.sin(2 * np.pi * shaft)
    return sound + 0.12 * whine * np.sin(2 * np.pi * 93.4 * shaft) + (0.1 + 0.7 * chip) * take.harmonics(shaft, 12)


def impulsive(take: Take) -> np.ndarray:
    """A solenoid valve that switches at uneven times. Faults: a bouncing plunger, a cracked seat, a leak."""
    bounce, crack, leak = take.faults
    switches = np.cumsum(take.rng.uniform(0.3, 0.7, int(6 * take.time[-1]) + 1)) / take.speed - 0.2
    modes = take.resonances * (1 - 0.1 * crack)
    sound = 14 * take.impacts(switches, modes, 0.008) + 9 * bounce * take.impacts(switches + 0.03, 1.2 * modes, 0.004)
    is_open = np.searchsorted(switches, take.time) % 2
    return sound + 0.3 * is_open * take.band(take.resonances[2], 1200) + 0.2 * leak * take.band(6000, 700)


def periodic(take: Take) -> np.ndarray:
    """A geared piston pump. Faults: a knocking rod, a squeaking seal, worn teeth."""
    knock, squeak, wear = take.faults
    crank = take.cycles(take.resonances[0] / 130 * take.speed)
    stroke = np.maximum(np.sin(2 * np.pi * crank), 0) ** 2
    mesh = take.harmonics(64 * crank, 6) * (1 + 0.9 * wear * take.band(0, 150))
    sound = 1.8 * stroke * take.band(take.resonances[1], 600) + 0.5 * mesh
    sound += (1 + 5 * knock) * take.impacts(take.once_per_cycle(crank), take.resonances[2:], 0.004)
    return sound + 0.5 * squeak * stroke**4 * take.band(1.15 * take.resonances[3], 30)


def sweeping(take: Take) -> np.ndarray:
    """A carriage that runs up and down a rail. Faults: grit, a dry rail, a loose belt."""
    grit, dry, loose = take.faults
    velocity = np.abs(np.sin(2 * np.pi * take.cycles(0.4 * take.speed)))
    flutter = 1 + 0.06 * loose * np.sin(2 * np.pi * 23 * take.time)
    motor = take.cycles(take.resonances[0] * take.speed * (0.3 + velocity) * flutter)
    rail = 0.7 * take.band(take.resonances[2], 800) + 0.4 * dry * take.band(1.1 * take.resonances[3], 500)
    ticks = take.impacts(take.rng.uniform(0, take.time[-1], int(3 * take.time[-1]) + 1), take.resonances[1:], 0.002)
    return velocity * (take.harmonics(motor, 5) + rail + 7 * grit * ticks)


def factory_noise(take: Take, tilt: float) -> np.ndarray:
    """Rumble that falls with frequency by `tilt`, mains hum, and now and then a distant clank."""
    rumble = take.noise(lambda frequency: (frequency + 80) ** -tilt) * (1 + 0.15 * take.band(0, 0.5))
    clanks = take.rng.uniform(0, take.time[-1], take.rng.poisson(0.15 * take.time[-1]))
    distant = take.impacts(clanks, take.rng.uniform(300, 2500, 3), 0.04)
    return rumble + 0.15 * take.harmonics(50 * take.time, 4) + 1.5 * distant
