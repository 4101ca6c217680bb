"""Video files, decoded in order. A keyframe is sought only to pass over frames that nobody wants."""

import functools
import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from digitus.errors import InputError, reading
from digitus.keypoints.io.capture import MAX_FRAMES, require_frames
from digitus.keypoints.io.frames import require_size
from digitus.keypoints.io.recording import Reader, Stream

# FFmpeg goes by content and not by name, and some of its formats are playlists, which would open other files.
FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,nut,ogg,ivf,yuv4mpegpipe,mxf,gif"
FAR = 32  # frames; fewer are passed over by reading their packets
LOST = 1 << 62


def open_container(path: Path) -> InputContainer:
    if not path.is_file():
        path.stat()
        raise InputError(f"{path} is a folder or a device. Give the path of a file.")
    container = av.open(f"file:{path}", container_options={"format_whitelist": FORMATS})
    if not container.streams.video:
        raise ValueError("it has no pictures")
    return container


class Video:
    """A file's index: when each whole frame is shown, and where decoding can start."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path, "a video"), open_container(path) as container:
            stream = container.streams.video[0]
            codec = stream.codec_context
            require_size(path, (codec.width, codec.height))
            require_frames(path, stream.frames)
            if codec.format is None or stream.time_base is None:
                raise ValueError("it has no picture that can be decoded")
            self.is_depth = len(codec.format.components) == 1 and codec.format.components[0].bits > 8
            # AVI stores only the order of decoding, so where that is not the order of showing, frames are counted.
            self.counted = container.format.name == "avi" and codec.has_b_frames
            entries = np.array(list(itertools.islice(whole_frames(container, path), MAX_FRAMES + 1)), int).reshape(
                -1, 3
            )
            require_frames(path, len(entries))
            stamps, keys, hidden = entries[np.unique(entries[:, 0], return_index=True)[1]].T
            self.promised = stream.frames - int(hidden.sum()) if "mov" in container.format.name else 0
            if not keys.any():
                raise ValueError("it has no whole frame")
            self.keys = stamps[keys > 0][: 1 if self.counted else None]
            self.stamps = stamps[(hidden == 0) & (stamps >= self.keys[0])]
            if not len(self.stamps):
                raise ValueError("it has no whole frame")
            arbitrary = self.counted or container.format.name in ("mpegts", "mpeg")  # these start their clocks late
            self.times = (self.stamps - arbitrary * self.stamps[0]) * float(stream.time_base)

    def keyframes(self, numbers: np.ndarray | int) -> np.ndarray:
        """Return the stamp of the keyframe that each of these frames is decoded from."""
        return np.asarray(self.keys[np.searchsorted(self.keys, self.stamps[numbers], "right") - 1])


def whole_frames(container: InputContainer, path: Path) -> Iterator[tuple[int, bool, bool]]:
    """Yield each frame's stamp, whether it is a keyframe, and whether an edit hides it. Nothing is decoded."""
    stream = container.streams.video[0]
    if "mov" in container.format.name and not stream.codec_context.has_b_frames and stream.frames:
        size, entries = path.stat().st_size, stream.index_entries  # which spares reading the whole file
        first = next(container.demux(stream))
        if len(entries) == stream.frames and first.pts == first.dts == entries[0].timestamp:
            yield from (
                (one.timestamp, one.is_keyframe, one.is_discard) for one in entries if one.pos + one.size <= size
            )
            return
        packets = itertools.chain([first], container.demux(stream))
    else:
        packets = itertools.chain(container.demux(stream))
    for packet in packets:
        stamp = packet.dts if container.format.name == "avi" or packet.pts is None else packet.pts
        if stamp is not None and packet.size and not packet.is_corrupt:
            yield stamp, packet.is_keyframe, packet.is_discard


class Cursor:
    """A decoder that stays where its last frame left it."""

    def __init__(self, video: Video, pixels: str | None) -> None:
        self.video, self.pixels = video, pixels
        self.converter = VideoReformatter()  # setting one up takes longer than decoding a frame
        self.rewind()

    def rewind(self) -> None:
        self.container = open_container(self.video.path)
        self.stream = self.container.streams.video[0]
        self.stream.codec_context.thread_count = 1  # the cores take a recording each, which wastes less
        self.restart(int(self.video.keys[0]))

    def restart(self, key: int) -> None:
        self.packets, self.stamp = self.container.demux(self.stream), key - 1
        self.counter = iter(self.video.stamps.tolist() if self.video.counted else ())
        self.waiting: deque[av.VideoFrame] = deque()

    def __call__(self, number: int) -> np.ndarray:
        wanted, key = int(self.video.stamps[number]), int(self.video.keyframes(number))
        here, there = np.searchsorted(self.video.stamps, [self.stamp, key])
        if self.container.format.name.startswith(("mov", "matroska")):  # others may land past the keyframe
            if wanted < self.stamp or there - here > FAR:
                self.container.seek(key, stream=self.stream)
                self.restart(key)
        elif wanted < self.stamp:
            self.rewind()
        while self.stamp < wanted:
            self.stamp = LOST  # if this fails, the next call starts afresh
            self.frame = self.advance(key, wanted)
            self.stamp = next(self.counter, self.frame.pts or 0)
        if self.stamp != wanted or self.frame.is_corrupt:
            raise ValueError("it is damaged there")
        require_size(self.video.path, (self.frame.width, self.frame.height))
        picture = self.converter.reformat(self.frame, format=self.pixels, threads=1).to_ndarray()
        return np.ascontiguousarray(np.rot90(picture, round(self.frame.rotation / 90)))  # upright, as players show it

    def advance(self, key: int, wanted: int) -> av.VideoFrame:
        """Return the next frame, passing over the packets that the wanted frame does not depend on."""
        codec = self.stream.codec_context
        while not self.waiting:
            if (packet := next(self.packets, None)) is None:
                raise ValueError("it ends early")
            if packet.pts is not None and not self.video.counted:
                if packet.pts < key:
                    continue
                if codec.name == "h264":
                    codec.skip_frame = "NONREF" if packet.pts < wanted else "DEFAULT"
            if not packet.is_corrupt:
                self.waiting += codec.decode(packet)
        return self.waiting.popleft()


@dataclass(frozen=True, eq=False)
class Clip(Stream):
    """Some of a video's frames, as a stream."""

    video: Video
    numbers: np.ndarray  # in the file
    times: np.ndarray
    table: np.ndarray | None = None  # from the values of a depth video to depth

    @property
    def files(self) -> list[Path]:  # type: ignore[override]
        return [self.video.path]

    def reader(self, colour: str = "rgb24") -> Reader:
        with reading(self.video.path, "a video"):
            cursor = Cursor(self.video, None if self.video.is_depth else colour)

        def read(number: int) -> np.ndarray:
            with reading(self.video.path, f"a video at frame {self.numbers[number]}"):
                picture = cursor(self.numbers[number])
            return picture if self.table is None else self.table.take(picture, mode="clip")

        return read

    def grey_reader(self) -> Reader:
        return self.reader("gray")

    def run_ups(self) -> np.ndarray:
        return self.since_keyframe

    @functools.cached_property
    def since_keyframe(self) -> np.ndarray:
        return np.asarray(self.numbers - np.searchsorted(self.video.stamps, self.video.keyframes(self.numbers)))

    def place(self, number: int) -> str:
        return super().place(self.numbers[number])
