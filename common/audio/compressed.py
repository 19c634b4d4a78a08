"""Compressed audio, through PyAV: from a pipe in order, and from a file in any order.

A file is decoded in blocks, which one quick pass over its packets lists. So a network's random crops, or a report's
look back into a week of audio, cost a block each, and no decoded audio has to be stored.

A decoder's output depends on what it decoded before: AAC, for one, draws noise from a running generator. So each block
gets a new decoder, warmed up on the packets just before it, whether it is read alone, in order or from a pipe.
"""

import io
import os
import threading
import weakref
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice, pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from firstshot.common.audio.tracks import TOLERATED_SECONDS, FileTrack, full_scale, require_finite, unreadable
from firstshot.common.errors import InputError

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream, Packet

# None of these refers to other files or addresses, as playlists do.
DEMUXERS = "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dss,eac3,flac,flv,loas,matroska,mov,mp3,mpeg,mpegts,ogg,tta,w64,wav,wv"
SEEK_BY_BYTE = ("aac", "ac3", "aiff", "amr", "au", "eac3", "flac", "mp3", "ogg", "w64", "wav")  # others by time
SEEK_MARGINS = (2, 30)  # in seconds, since a seek by time may land late
MAX_OGG_PAGE_BYTES = 2**16
CODEC_NAMES = {"vorbis": "Vorbis", "opus": "Opus", "wmav1": "WMA", "wmav2": "WMA", "wmapro": "WMA", "aac_latm": "AAC"}
LOSSY_BANDWIDTH = 0.8  # of the spectrum, as a judgement: MP3's and most other encoders drop the rest
OPUS_HIGHEST_HZ = 20_000  # RFC 6716, section 2
BLOCK_FRAMES = 2**18  # The samples of AAC and WMA, and so their stored fingerprints, depend on this and the next two.
LEAD_IN_FRAMES = 16 * 1152  # an MP3 frame borrows bits from those before it
USUAL_PACKET_FRAMES = 1024  # for packets that do not say
PROBED_PACKETS = 50  # a judgement: about a second
KEPT_SAMPLES = 2**22  # decoded, for each of the two files that were read last


class Block(NamedTuple):
    first_frame: int
    frames: int
    packets: int
    lead_in_packets: int = 0
    position: int = 0  # in bytes, of the lead-in's first packet
    timestamp: int = 0  # of that packet
    checksum: int = 0  # of its content


@dataclass(frozen=True, kw_only=True)
class CompressedTrack(FileTrack):
    blocks: Sequence[Sequence[int]] = field(compare=False, repr=False)  # each with the values of a `Block`
    ignores_length: bool  # a WAV file that goes on past its stated end

    def read(self, start: int, stop: int, channels: slice) -> np.ndarray:
        first, last = (bisect_right(self.blocks, frame, key=lambda each: each[0]) - 1 for frame in (start, stop - 1))
        with self.opened(), _decodable(self.source):
            reader = _reader_of(self, os.getpid())
            pieces = [
                reader.samples(block)[channels, max(start - block.first_frame, 0) : stop - block.first_frame]
                for block in map(Block._make, self.blocks[first : last + 1])
            ]
        return np.hstack(pieces)


def compressed_track(identity: dict[str, Any], max_seconds: float, ignores_length: bool = False) -> CompressedTrack:
    """A file's track, as long as its packets are. `identity` has the fields that a `FileTrack` adds."""
    path, blocks, frames = identity["source"], [], 0
    lengths: Counter[int] = Counter()  # in frames, of the packets that have been decoded
    with _decodable(path), path.open("rb") as file, _open_stream(_seekable(file), path, ignores_length) as stream:
        rate = stream.codec_context.rate
        for lead_in, packets, is_last in _packets_by_block(stream, path):
            # At both ends the decoder drops the encoder's delay and padding, which the timestamps include.
            count = _frames_by_timestamps(stream, lead_in[-1], packets, lengths) if lead_in and not is_last else 0
            if not count:
                decoded = [each.samples for each in Decoder(stream, lead_in, path).frames(packets)]
                lengths.update(decoded)
                count = sum(decoded)
            marks = [(each.pos or 0, each.pts or 0, zlib.crc32(bytes(each))) for each in lead_in[:1]]
            if count:
                blocks.append(Block(frames, count, len(packets), len(lead_in), *chain(*marks)))
            frames += count
            if frames > (max_seconds + TOLERATED_SECONDS) * rate:
                raise InputError(f"{path} lasts more than {max_seconds} s, which is the most that a clip may")
        # An MP4 file states where in its last packet the sound ends, but ffmpeg may decode the silence after it.
        padding = frames - round((stream.duration or 0) * _frames_per_tick(stream))
        if "mp4" in stream.container.format.name and 0 < padding < max(lengths, default=0):
            frames -= padding
        return CompressedTrack(
            frames=frames, blocks=blocks, ignores_length=ignores_length, **identity, **_describe(stream)
        )


def holds_audio(path: Path) -> bool:
    """Whether a file begins with sound. ffmpeg takes much other data for MP3 or AAC, until it has to decode it."""
    try:
        with _decodable(path), path.open("rb") as file, _open_stream(_seekable(file), path) as stream:
            packets = list(islice(_packets(stream), PROBED_PACKETS))
            return len(Decoder(stream, [], path).frames(packets)) > len(packets) / 2
    except (InputError, OSError):
        return False


def piped_samples(
    read: Callable[[int], bytes], name: str, ignores_length: bool = False
) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Each packet's (channels, frames) as it arrives, with the fields of a `Track` that follow from the codec."""
    reason = "it is damaged, or its format cannot be piped. Pass it through `ffmpeg -i ... -f wav -`"
    # Unless told otherwise, ffmpeg would hold back 5 s to learn the format.
    opening = _open_stream(SimpleNamespace(read=read), name, ignores_length, analyzeduration="500000")
    with _decodable(name, reason), opening as stream:
        description = _describe(stream)
        for lead_in, packet in _marked_packets(stream, name):
            if lead_in is not None:
                decoder = Decoder(stream, lead_in, name)
            yield description, decoder.samples([packet])


class Decoder:
    """A new decoder, warmed up on a block's lead-in. Flushing the stream's own would keep some of its state."""

    def __init__(self, stream: "AudioStream", lead_in: Iterable["Packet"], name: object) -> None:
        import av

        context, codec = stream.codec_context, stream.codec_context.codec
        self._stream, self._name, self._rate, self._channels = stream, name, context.rate, context.channels
        self._codec: Any
        if codec.canonical_name == "speex" and av.library_versions["libavcodec"][0] < 62:  # it doubles the length
            raise InputError(f"{name} is Speex, which this PyAV decodes wrongly. Run `pip install --upgrade av`.")
        if codec.canonical_name in ("mp2", "mp3"):  # they need no parameters, and a demuxer may swap one for the other
            self._codec = av.CodecContext.create(codec, "r")
        else:
            with av.open(io.BytesIO(), "w", format="null") as nowhere:  # PyAV's one way to copy all parameters
                self._codec = nowhere.add_stream_from_template(stream, opaque=True).codec_context
        for packet in lead_in:
            with suppress(av.FFmpegError):
                self._codec.decode(packet)

    def frames(self, packets: Iterable["Packet"]) -> list["AudioFrame"]:
        """A few broken packets give nothing, such as a stray tag or the end of a file that was cut off."""
        import av

        frames, lost_ticks = [], []
        for packet in packets:
            try:
                frames += self._codec.decode(packet)
            except av.FFmpegError:
                lost_ticks.append(packet.duration or 0)
        if lost_ticks and sum(lost_ticks[:-1]) * _frames_per_tick(self._stream) > TOLERATED_SECONDS * self._rate:
            raise _damaged(self._name)
        if frames and (frames[-1].rate, frames[-1].layout.nb_channels) != (self._rate, self._channels):
            raise changes_format(self._name)
        return frames

    def samples(self, packets: Iterable["Packet"]) -> np.ndarray:
        """(channels, frames), as floats."""
        import av

        frames, fifo = self.frames(packets), av.AudioFifo()  # far faster than an array for each frame
        try:
            for frame in frames:
                frame.pts = None  # or the queue would insist on timestamps without gaps
                fifo.write(frame)
        except ValueError:
            raise changes_format(self._name) from None
        if not (joined := fifo.read()):
            return np.zeros((self._channels, 0), np.float32)
        samples = joined.to_ndarray()
        require_finite(samples, self._name)
        samples = samples if joined.format.is_planar else samples.reshape(joined.samples, -1).T
        return samples if samples.dtype == np.float32 else full_scale(samples)


class BlockReader:
    """An open file with its latest blocks. Opening it anew for each would read its index again and again."""

    def __init__(self, track: CompressedTrack) -> None:
        self._track, self._lock, self._open_files = track, threading.Lock(), ExitStack()
        weakref.finalize(self, self._open_files.close)  # PyAV's objects form cycles, and would wait for the collector
        self._latest: dict[Block, np.ndarray] = {}
        self._stream: Any = None

    def samples(self, block: Block) -> np.ndarray:
        """(channels, frames), shared with other callers."""
        with self._lock:
            self._latest[block] = self._latest.pop(block) if block in self._latest else self._decode(block)
            if len(self._latest) > max(KEPT_SAMPLES // (BLOCK_FRAMES * self._track.channels), 3):
                del self._latest[next(iter(self._latest))]
            return self._latest[block]

    def _decode(self, block: Block) -> np.ndarray:
        if self._stream is None or not block.lead_in_packets:
            self._reopen()  # after a seek to the start, the encoder's delay would not be dropped
        packets = self._packets_from(block) if block.lead_in_packets else _packets(self._stream)
        decoder = Decoder(self._stream, islice(packets, block.lead_in_packets), self._track.source)
        samples = decoder.samples(islice(packets, block.packets))
        missing = block.frames - samples.shape[1]
        if missing > TOLERATED_SECONDS * self._track.rate or not samples.size:
            raise _damaged(self._track.source)
        if missing > 0:  # a broken packet must not move the times of all that follows
            samples = np.pad(samples, ((0, 0), (0, missing)), mode="reflect")
        return samples[:, : block.frames]

    def _packets_from(self, block: Block) -> Iterator["Packet"]:
        for _ in self._seeks_towards(block):
            packets = _packets(self._stream)
            for packet in packets:
                if packet.pos == block.position and zlib.crc32(bytes(packet)) == block.checksum:
                    return chain([packet], packets)
                if (packet.pos or 0) > block.position:
                    break
        raise _damaged(self._track.source)

    def _seeks_towards(self, block: Block) -> Iterator[None]:
        """Move to ever earlier places, of which the last is the start."""
        import av

        stream, container = self._stream, self._stream.container
        # Entered at its last page, an Ogg file loses count of time, and trims the wrong samples from its end.
        is_on_last_page = container.format.name == "ogg" and self._track.size - block.position <= MAX_OGG_PAGE_BYTES
        if (container.format.name in SEEK_BY_BYTE or self._track.format == "CAF") and not is_on_last_page:
            container.seek(block.position, unsupported_byte_offset=True)
            yield
        for seconds in SEEK_MARGINS:
            with suppress(av.FFmpegError):
                container.seek(
                    block.timestamp - round(seconds / (stream.time_base or 1)), stream=stream, any_frame=True
                )
                yield
        self._reopen()
        yield

    def _reopen(self) -> None:
        self._stream = None
        self._open_files.close()
        file = _seekable(self._open_files.enter_context(self._track.source.open("rb")))
        self._stream = self._open_files.enter_context(
            _open_stream(file, self._track.source, self._track.ignores_length)
        )


@lru_cache(maxsize=2)
def _reader_of(track: CompressedTrack, process: int) -> BlockReader:
    """A forked process must not share its parent's place in the file."""
    return BlockReader(track)


def _marked_packets(stream: "AudioStream", name: object) -> Iterator[tuple["list[Packet] | None", "Packet"]]:
    """Each packet. One that begins a block comes with that block's lead-in, and any other with None."""
    frames_per_tick, is_ogg = _frames_per_tick(stream), stream.container.format.name == "ogg"
    lead_in: list[Packet] = []
    block_frames = lead_in_frames = latest_timestamp = 0.0
    previous_position = None
    for number, packet in enumerate(_packets(stream)):
        if is_ogg and packet.pts is not None:  # each of several joined files would need a decoder with other tables
            if packet.pts < latest_timestamp - stream.codec_context.rate:
                raise InputError(f"{name} is several Ogg files joined. Convert it to WAV or FLAC with ffmpeg.")
            latest_timestamp = packet.pts
        if number == 0 or (lead_in_frames >= LEAD_IN_FRAMES and packet.size):
            yield lead_in, packet
            lead_in, block_frames, lead_in_frames = [], 0, 0
        else:
            yield None, packet
        frames, position = (packet.duration or 0) * frames_per_tick or USUAL_PACKET_FRAMES, packet.pos
        can_be_found = position is not None and position != previous_position  # packets may share a position
        if lead_in or (block_frames >= BLOCK_FRAMES - LEAD_IN_FRAMES and can_be_found):
            lead_in.append(packet)
            lead_in_frames += frames
        block_frames += frames
        previous_position = position


def _packets_by_block(stream: "AudioStream", name: object) -> Iterator[tuple[list["Packet"], list["Packet"], bool]]:
    """Each block's lead-in, its own packets, and whether it is the last."""
    lead_in: list[Packet] = []
    packets: list[Packet] = []
    for next_lead_in, packet in _marked_packets(stream, name):
        if next_lead_in:
            yield lead_in, packets, False
            lead_in, packets = next_lead_in, []
        packets.append(packet)
    yield lead_in, packets, True


def _frames_by_timestamps(stream: "AudioStream", previous: "Packet", packets: list["Packet"], lengths: Counter) -> int:
    """Ten times as fast as decoding. It gives 0 unless all packets have lengths that decoding has given before."""
    if stream.container.format.name == "ogg":  # packets vary in length, and only their ends are exact
        ends = [(packet.pts or 0) + (packet.duration or 0) for packet in (previous, *packets)]
        return ends[-1] - ends[0] if {later - earlier for earlier, later in pairwise(ends)} <= lengths.keys() else 0
    usual = max(lengths, key=lengths.__getitem__, default=0)
    scale, tolerance = _frames_per_tick(stream), stream.codec_context.rate / 1000  # some clocks count milliseconds
    durations = {None if packet.is_discard else packet.duration for packet in packets}
    return len(packets) * usual if all(each and abs(each * scale - usual) <= tolerance for each in durations) else 0


@contextmanager
def _open_stream(file: Any, name: object, ignores_length: bool = False, **options: str) -> Iterator["AudioStream"]:
    """The first sound track that can be decoded. ffmpeg gets this one open file, and no way to open another."""
    import av

    options |= {"format_whitelist": DEMUXERS, "protocol_whitelist": "none"}
    options |= {"ignore_length": "1"} if ignores_length else {}
    # Recorders write their tags in any encoding. Before version 19, PyAV has to be told to put up with that.
    lenience: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
    with av.open(file, "r", container_options=options, **lenience) as container:
        for stream in container.streams.audio:
            if stream.codec_context is not None and stream.codec_context.rate and stream.codec_context.channels:
                yield stream
                return
    raise unreadable(name, "it has no sound track")


def _seekable(file: BinaryIO) -> SimpleNamespace:
    """ffmpeg tries places that a file does not have. PyAV would print the error, or raise it in some later call."""

    def seek(offset: int, whence: int) -> int:
        try:
            return file.seek(offset, whence)
        except (OSError, ValueError):
            return -1

    return SimpleNamespace(name=file.name, read=file.read, tell=file.tell, seek=seek)


def _packets(stream: Any) -> Iterator["Packet"]:
    """From where its container stands."""
    with suppress(IndexError):  # PyAV's, after the last packet, if a stream appeared that the header did not list
        yield from stream.container.demux(stream)


def _frames_per_tick(stream: "AudioStream") -> float:
    return float((stream.time_base or 0) * stream.codec_context.rate)


def _describe(stream: "AudioStream") -> dict[str, Any]:
    """The fields of a `Track` that follow from the codec."""
    context = stream.codec_context
    codec, rate, name = context.codec, context.rate, context.codec.canonical_name
    bandwidth = 1 if codec.lossless or "pcm_" in name or name == "vorbis" else LOSSY_BANDWIDTH
    if name == "opus":  # always decoded at 48 kHz, whatever was recorded
        recorded_rate = int.from_bytes((context.extradata or b"")[12:16], "little") or rate
        bandwidth = min(recorded_rate, 2 * OPUS_HIGHEST_HZ, rate) / rate
    container_name = stream.container.format.name.partition(",")[0]
    return {
        "rate": rate,
        "channels": context.channels,
        "format": container_name.upper() if "pcm_" in name else CODEC_NAMES.get(name, name.upper()),
        "is_lossy": not codec.lossless or name in ("pcm_u8", "pcm_s8"),
        "bandwidth": bandwidth,
    }


def changes_format(name: object) -> InputError:
    return InputError(f"{name} changes its rate or channels part way. Convert it to WAV with ffmpeg.")


def _damaged(name: object) -> InputError:
    return InputError(f"{name} is damaged part way. Copy it again, or save what is left with ffmpeg.")


@contextmanager
def _decodable(name: object, reason: str = "it is damaged or incomplete, or in no known format") -> Iterator[None]:
    """Name the file in ffmpeg's errors."""
    import av

    try:
        yield
    except (av.FFmpegError, ValueError):  # the latter for samples of a type that NumPy does not get
        raise unreadable(name, reason) from None
