"""The discriminative recipes with seeded weights, as they were given to ASDKit for the stored numbers."""

import numpy as np
import torch
from saved_encoders import save_beats, save_eat, seeded_weight

from firstshot.common.audio.clip import Clip
from firstshot.common.nets.objectives import Classes, angular_objective
from firstshot.systems.discriminative.multires import MultiResolutionNetwork
from firstshot.systems.registry import SYSTEMS

SECONDS = {"multires": 4.5, "beats_lora": 1.0, "eat_lora": 1.0}


def small_case(name, context):
    """The paper's recipe with seeded weights, and three clips. multires runs in fp64, where no ReLU tips over."""
    settings, length = SYSTEMS[name].preset("paper"), round(16000 * SECONDS[name])
    if name == "multires":
        network = MultiResolutionNetwork(length, settings)
    else:
        settings = settings.model_copy(update={"model": save_beats() if name == "beats_lora" else save_eat()})
        network = SYSTEMS[name].system(settings, context).with_adapters(SECONDS[name])
    classes = Classes([Clip(None, machine=machine) for machine in "abc"])
    objective = angular_objective(classes, network.size, settings)
    for index, weight in enumerate(trainable(network, objective)):
        weight.data.copy_(seeded_weight(f"{index}.weight", weight.shape))
    tones = np.sin(np.outer([0.1, 0.7, 1.9], np.arange(length)))
    waves = torch.tensor(
        0.01 + 0.1 * tones + np.random.default_rng(0).normal(size=tones.shape) * [[0.01], [0.1], [0.03]]
    )
    dtype = torch.float64 if name == "multires" else torch.float32
    return network.to(dtype), objective.to(dtype), waves.to(dtype)


def trainable(network, objective):
    return [weight for weight in network.parameters() if weight.requires_grad] + [objective.centres]
