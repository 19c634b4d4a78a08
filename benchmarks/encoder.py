"""Segment embeddings of a speech encoder, against a plain fp32 transformers loop over the same segments."""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from plain_steps import stock_encoder

from firstshot.common.audio.reading import open_audio
from firstshot.common.nets.classifier import even_segments
from firstshot.common.nets.device import Compute
from firstshot.common.nets.encoders.loading import load_encoder
from firstshot.common.nets.hardware import usable_cores
from firstshot.common.storage.cache import NoCache
from firstshot.common.system import Context
from firstshot.systems.thuee_pretrained.settings import EncoderSettings
from firstshot.systems.thuee_pretrained.system import SegmentEncoder, statistics_pooling


@torch.no_grad()
def plain_loop(model, ours, audio):
    for clip in audio:
        segments = even_segments(clip, ours.rate, ours.length, ours.min_segments)
        inputs = ours.encoder.preprocessor(segments, sampling_rate=ours.rate, return_tensors="pt")
        yield ours.projection(statistics_pooling(model(inputs["input_values"]).last_hidden_state)).numpy()


def timed(work):
    started = time.perf_counter()
    return np.concatenate(list(work())), time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with WAV files below it")
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--layers", type=int, default=0, help="0 keeps all")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--clips", type=int, default=16)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    settings = EncoderSettings(model=args.model, layers=args.layers, precision=args.precision)
    audio = [open_audio(path) for path in sorted(args.data.rglob("*.wav"))[: args.clips]]
    stock = stock_encoder(settings)
    encoder = SegmentEncoder(load_encoder(args.model, layers=args.layers), settings).eval()
    compute, context = Compute.choose("cpu", args.precision), Context(0, NoCache(), usable_cores(), "cpu")
    ratios = []
    for _ in range(args.repeats):
        expected, plain = timed(lambda: plain_loop(stock, encoder, audio))
        found, ours = timed(lambda: encoder.embed_segments(audio, compute, context, cached=False))
        ratios.append(plain / ours)
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        print(f"a clip: plain {plain / len(audio):.3f} s, firstshot {ours / len(audio):.3f} s; differs by {error:.2%}")
    print(f"median {statistics.median(ratios):.2f}x")


if __name__ == "__main__":
    main()
