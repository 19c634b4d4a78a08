"""Front ends, embeddings, loss and gradients of the three recipes against ASDKit's, at full size in fp32.

Each figure is the largest difference as a share of the reference's largest value, and has a pass mark. That of the
gradients is for the worst single tensor, so that a small one cannot hide. See asdkit_reference.py for what it needs.
Dropout cannot draw the same masks in both programs, so BEATs runs without it; EAT's drop path stays on.

A rounding error can switch a ReLU or a maximum, which makes a gradient jump. multires has millions of those, so its
gradients are judged in fp64, and ASDKit's own fp32 gradients are shown against its fp64 ones.
"""

import argparse
import copy
import sys
from pathlib import Path

import numpy as np
import torch
from asdkit_reference import RATE, RECIPES, arranged, both, pairs

from firstshot.common.audio.reading import open_audio
from firstshot.common.nets.augmentation import Mixup
from firstshot.common.nets.classifier import batch_loss
from firstshot.common.nets.device import Compute

SIZES = {"beats_lora": {"dropout": 0.0, "attention_dropout": 0.0, "layer_wise_gradient_decay_ratio": 0.6}}
PASS_MARKS = {torch.float32: 1e-4, torch.float64: 1e-8}
GRADIENT_ALLOWANCE = 10  # times the pass mark, as they have been through the network twice
NO_GRADIENT = 1e-3  # of the largest gradient. A bias before a norm or a softmax has none, but for rounding.


def difference(ours, theirs):
    return float((ours - theirs).abs().max() / theirs.abs().max())


def front_ends(name, extractor, network, waves):
    if name == "beats_lora":
        return difference(network.encoder.spectrograms(waves), extractor.model.preprocess(waves))
    if name == "eat_lora":
        from asdkit.models.pretrained_models.eat import preprocess

        return difference(network.encoder.spectrograms(waves), preprocess(waves, extractor.target_length)[:, 0])
    found = [difference(network.branches[0].spectra(waves), extractor.fft_layer.fft(waves))]
    for ours, theirs in zip(network.branches[1:], extractor.stft_layer_list, strict=True):
        found.append(difference(ours.spectrograms(waves).mT, theirs.stft(waves)))
    return max(found)


def compare(name, frontend, network, objective, waves):
    compute, labels = Compute(waves.device, bf16=False), torch.arange(len(waves), device=waves.device)
    figures = {"front end": front_ends(name, frontend.extractor, network, waves)}

    drawn = Mixup.draw(len(waves), 0.5, np.random.default_rng(0), waves.device)
    mixup = Mixup(drawn.partners, drawn.own_shares.to(waves.dtype))
    one_hot = torch.nn.functional.one_hot(labels, len(objective.classes)).to(waves.dtype)
    everywhere = torch.ones_like(mixup.own_shares)
    mixed, targets = (
        frontend.augmentations[0].process(mixup.own_shares, mixup.partners, everywhere, each)
        for each in (waves, one_hot)
    )
    torch.manual_seed(0)
    theirs = frontend.train().wave2loss(mixed, {"onehot_main": targets})["main"]
    theirs.backward()
    torch.manual_seed(0)
    ours = batch_loss(network.train(), objective, waves, labels, mixup, compute)
    ours.backward()
    figures["loss"] = difference(ours.detach(), theirs.detach())
    gradients = [(a.grad.flatten(), arranged(b.grad, a).flatten()) for a, b in pairs(frontend, network, objective)]
    floor = NO_GRADIENT * max(b.abs().max() for _, b in gradients)
    by_tensor = torch.stack([(a - b).abs().max() / b.abs().max().clamp_min(floor) for a, b in gradients])
    figures[f"worst of {len(gradients)} gradients"] = float(by_tensor.max())

    with torch.no_grad():  # after the step, so that the batch norms' running statistics count
        figures["embeddings"] = difference(network.eval()(waves, compute), frontend.eval().extractor(waves))
    return figures, torch.cat([b for _, b in gradients])


def passes(title, figures, dtype, judge_gradients=True):
    verdicts = []
    for what, value in figures.items():
        mark = PASS_MARKS[dtype] * (GRADIENT_ALLOWANCE if "gradients" in what else 1)
        verdict = f"{'passes' if value <= mark else 'FAILS'} {mark:.0e}"
        verdicts.append(verdict if judge_gradients or "gradients" not in what else "judged in fp64")
        print(f"{title}, {what}: {value:.1e}, {verdicts[-1]}", flush=True)
    return not any("FAILS" in each for each in verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="ASDKit at ed27d82")
    parser.add_argument("data", type=Path, help="a folder with WAV files below it")
    parser.add_argument("--systems", default=",".join(RECIPES))
    parser.add_argument("--clips", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=18)
    args = parser.parse_args()

    paths = sorted(args.data.rglob("*.wav"))
    clips = [open_audio(path).read(RATE) for path in paths[:: len(paths) // args.clips][: args.clips]]
    waves = torch.from_numpy(np.stack([np.resize(clip, round(args.seconds * RATE)) for clip in clips]))
    passed = True
    for name in args.systems.split(","):
        torch.manual_seed(0)
        modules = both(args.checkout, name, args.seconds, size=SIZES.get(name))
        doubles = [copy.deepcopy(each).double() for each in modules] if name == "multires" else None
        figures, gradients = compare(name, *modules, waves)
        passed &= passes(name, figures, torch.float32, judge_gradients=not doubles)
        if doubles:
            figures, exact = compare(name, *doubles, waves.double())
            passed &= passes(f"{name} in fp64", figures, torch.float64)
            print(f"ASDKit's fp32 gradients against its fp64 ones: {difference(gradients, exact):.1e}")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
