"""ROS 1 and ROS 2 bags."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from digitus.errors import InputError, reading
from digitus.keypoints.io.capture import (
    Capture,
    Channel,
    Omissions,
    by_numbers,
    camera_names,
    require_frames,
    require_readings,
    short_name,
)
from digitus.keypoints.io.pictures import StoredPictures
from digitus.keypoints.io.recording import Reader
from digitus.keypoints.io.ros.clocks import Clock, Track
from digitus.keypoints.io.ros.images import camera_of, is_depth, pixels_of
from digitus.keypoints.io.ros.messages import PICTURES, POSES, content_of, parse, peek_stamp, stamp_of
from digitus.keypoints.io.ros.poses import Transforms, moved, numbers_of, pose_channels
from digitus.keypoints.io.ros.storage import Message, Storage, Topic, open_storage
from digitus.keypoints.io.signatures import entries, is_bag

WISHES = re.compile(r"(?i)command|(?<![a-z])cmd|target|goal|desired|setpoint|initialpose|clicked|leader|master")
PROBES = 3  # frames of a topic that may be bad before it is left out


def read_bags(source: Path, omissions: Omissions) -> Iterator[Capture]:
    for name, paths in find_bags(source).items():
        bag = Bag(paths, omissions)
        if bag.pictures:
            yield bag.capture(name)
        elif bag.count:
            topics = sorted({topic.name for storage in bag.storages for topic in storage.topics.values()})
            text = f"{paths[0]} has no Image or CompressedImage messages. Its topics are {', '.join(topics[:12])}."
            omissions.add("recordings left out", text)


def find_bags(source: Path) -> dict[str, list[Path]]:
    """Return each recording's files. Those beside one metadata.yaml are the parts of one ROS 2 bag."""
    bags = [] if source.is_dir() else [[source]]
    for folder in (source, *(one for one in entries(source) if one.name.lower() not in ("train", "test"))):
        files = [path for path in entries(folder) if is_bag(path) and not path.is_dir()]
        files = sorted(
            (one for one in files if one.suffix != ".zstd" or one.with_suffix("") not in files), key=by_numbers
        )
        bags += [files] if files and (folder / "metadata.yaml").exists() else [[path] for path in files]
    bags.sort(key=lambda paths: by_numbers(paths[0]))
    stems = [re.sub(r"(?i)\.(bag|mcap|db3)(\.active|\.zstd)?$", "", paths[0].name) for paths in bags]
    folders = [paths[0].absolute().parent.name for paths in bags]
    in_full = [f"{folder}_{paths[0].name}" for folder, paths in zip(folders, bags, strict=True)]
    names = next(names for names in (stems, folders, in_full) if len(set(names)) == len(bags) or names is in_full)
    return dict(zip(names, bags, strict=True))


class Bag:
    """What one pass over a bag's files finds."""

    def __init__(self, paths: list[Path], omissions: Omissions) -> None:
        self.path, self.omissions, self.count = paths[0], omissions, 0
        self.storages: list[Storage] = []
        self.pictures: dict[Topic, Track] = {}  # whose numbers are the file's, and the place in it
        self.joints: dict[tuple[str, tuple[str, ...]], Track] = {}  # by topic, and the names in a message
        self.poses: dict[tuple[str, str], Track] = {}  # by topic and frame
        self.transforms: list[tuple[Topic, int, bytes]] = []  # parsed only if they are needed, which is slow
        self.infos: dict[str, Any] = {}
        self.urdf: bytes | None = None
        for path in paths:
            self.scan(path)

    def scan(self, path: Path) -> None:
        before, bad = self.count, Counter[str]()
        try:
            self.storages.append(storage := open_storage(path))
            with reading(path, "a ROS bag"):
                for message in storage.messages():
                    self.count += 1
                    try:
                        self.take(message)
                    except InputError:
                        raise
                    except Exception:  # rosbags raises almost anything
                        bad[message.topic.name] += 1
        except InputError as error:
            if self.count == before:
                self.omissions.add("bags left out", str(error))
                return
            if not error.__cause__:  # a limit
                raise
            text = f"{path} is cut short or damaged after {self.count - before:,} whole messages."
            self.omissions.add("bags cut short", text)
        if storage.bad_chunks:
            self.omissions.add("messages left out", f"{path} has {storage.bad_chunks:,} chunks that are damaged.")
        for topic, count in bad.items():
            self.omissions.add("messages left out", f"{path} has {count:,} on {topic} that cannot be read.")

    def take(self, message: Message) -> None:
        topic, received = message.topic, message.received
        if topic.kind in PICTURES:
            stamp, track = peek_stamp(message), self.track(self.pictures, topic, topic)
            track.add(stamp, received, (len(self.storages) - 1, *message.place))
            require_frames(self.path, len(track))
        elif topic.kind == "JointState":
            state = parse(topic, content_of(message))
            if count := len(state.position):
                numbered = (f"joint_{place}" for place in range(count))
                names = tuple(state.name[:count] if len(state.name) >= count else numbered)
                track = self.track(self.joints, (topic.name, names), topic)
                track.add(stamp_of(state), received, state.position.tolist())
                require_readings(self.path, len(track), count)
        elif topic.kind in POSES and not WISHES.search(topic.name):
            pose = parse(topic, content_of(message))
            frame = pose.header.frame_id.lstrip("/") if hasattr(pose, "header") else ""
            self.track(self.poses, (topic.name, frame), topic).add(stamp_of(pose), received, numbers_of(pose))
        elif topic.kind == "TFMessage":
            self.transforms.append((topic, received, content_of(message)))
        elif topic.kind == "CameraInfo" and topic.name not in self.infos:
            self.infos[topic.name] = parse(topic, content_of(message))
        elif topic.kind == "String" and topic.name.endswith("/robot_description") and not self.urdf:
            self.urdf = parse(topic, content_of(message)).data.encode()

    @staticmethod
    def track[K](tracks: dict[K, Track], key: K, topic: Topic) -> Track:
        if key not in tracks:
            tracks[key] = Track(topic.name)
        return tracks[key]

    def capture(self, name: str) -> Capture:
        kinds: list[dict[Any, Track]] = [self.joints, self.poses, self.pictures]
        tracks = [track for kind in kinds for track in sorted(kind.values(), key=len, reverse=True)]
        self.clock = Clock(tracks, self.path, self.omissions)
        capture = Capture(name, self.path, self.joint_channels() | self.pose_channels(), urdf=self.urdf)
        if self.transforms and not self.poses:
            capture.derived = lambda: self.tree.tips()
        self.add_cameras(capture)
        return capture

    @functools.cached_property
    def tree(self) -> Transforms:
        with reading(self.path, "a bag with transforms"):
            return Transforms(self.transforms, self.clock)

    def joint_channels(self) -> dict[str, Channel]:
        """A joint keeps its bare name on /joint_states, or if only one topic reports it. Else the topic leads."""
        parts: dict[str, dict[str, list[Channel]]] = {}
        for (topic, names), track in self.joints.items():
            times = self.clock.times(track)
            for name, values in zip(names, track.values.T, strict=True):
                parts.setdefault(name, {}).setdefault(topic, []).append(Channel(times, values))
        channels = {}
        for name, topics in parts.items():
            states = ["/joint_states"] if "/joint_states" in topics else [x for x in topics if not WISHES.search(x)]
            for topic, pieces in topics.items():
                times, values = (np.concatenate(column) for column in zip(*pieces, strict=True))
                order = np.argsort(times, stable=True) if len(pieces) > 1 else slice(None)
                prefix = topic.removesuffix("/joint_states").strip("/")
                channels[name if states == [topic] else f"{prefix}/{name}"] = Channel(times[order], values[order])
        return channels

    def pose_channels(self) -> dict[str, Channel]:
        """Return the poses, all in the frame that most of their topics use."""
        frames, channels = [frame for _, frame in sorted(self.poses) if frame], dict[str, Channel]()
        base = max(frames, key=frames.count, default="")
        for (topic, frame), track in sorted(self.poses.items(), key=lambda item: len(item[1])):
            times, numbers = self.clock.times(track), track.values
            if frame not in (base, ""):
                if (carriers := self.tree.between(frame, base, times)) is None:
                    text = f"In {self.path}, {topic} is in the frame {frame!r}, which /tf does not join to {base!r}."
                    self.omissions.add("topics left out", text)
                    continue
                numbers = moved(carriers, numbers)
            channels |= pose_channels(
                re.sub(r"(?<=.)[_/](pose|point|position)(_?stamped)?$", "", topic), times, numbers
            )
        return channels

    def add_cameras(self, capture: Capture) -> None:
        """Of a camera's versions of one picture, take the fullest, then the aligned, then the one not rectified."""
        most = max(map(len, self.pictures.values()))

        def rank(topic: Topic) -> tuple[object, ...]:
            return len(self.pictures[topic]) < most / 2, "aligned" not in topic.name, "rect" in topic.name, topic.name

        chosen: dict[tuple[bool, str], tuple[str, StoredPictures, tuple[int, int]]] = {}
        for topic in sorted(self.pictures, key=rank):
            try:
                stream, size = self.stream(topic)
            except InputError as error:
                self.omissions.add("topics left out", str(error))
                continue
            first = chosen.setdefault((stream.is_depth, short_name(topic.name)), (topic.name, stream, size))[0]
            if first != topic.name:
                self.omissions.add("topics left out", f"In {self.path}, {topic.name} is the same camera as {first}.")
        found = sorted(chosen.values(), key=lambda one: (one[1].is_depth, one[0]))
        names = camera_names(*([key for key, one, _ in found if one.is_depth == kind] for kind in (False, True)))
        for key, stream, size in found:
            (capture.depth if stream.is_depth else capture.colour)[names[key]] = stream
            about = re.sub("/compressed(Depth)?$", "", key).rpartition("/")[0] + "/camera_info"
            if about in self.infos and not (stream.is_depth and names[key] in capture.colour):
                if isinstance(camera := camera_of(self.infos[about], key, size), str):
                    self.omissions.add("intrinsics left out", f"In {self.path}, {about} {camera}.")
                else:
                    capture.intrinsics[names[key]] = camera

    def stream(self, topic: Topic) -> tuple[StoredPictures, tuple[int, int]]:
        """Return a topic's frames in the order of their times, one for each time, with their width and height."""
        times, firsts = np.unique(self.clock.times(self.pictures[topic]), return_index=True)
        places, storages = self.pictures[topic].values[firsts].astype(np.int64), self.storages
        source = f"{self.path}, {topic.name},"

        def messages() -> Any:
            fetcher = functools.lru_cache(1)(lambda part: storages[part].fetcher())
            return lambda number: parse(topic, fetcher(places[number, 0])(tuple(places[number, 1:].tolist())))

        def open_reader() -> Reader:
            image = messages()
            return lambda number: pixels_of(image(number), source)

        def look_at(number: int) -> tuple[StoredPictures, tuple[int, int]]:
            with reading(self.path, f"the frames of {topic.name}"):
                pixels = pixels_of(image := messages()(number), source)
            depth = is_depth(topic.name, image, pixels)
            if not depth and re.search("(?i)/depth/[^/]*(/compressed)?$", topic.name):
                raise InputError(f"{source} has 8 bits or colours, so it holds a picture of depth, not depth.")
            files = [storage.path for storage in storages]
            return StoredPictures(times, files, topic.name, depth, open_reader), (pixels.shape[1], pixels.shape[0])

        for number in range(1, min(PROBES, len(times))):
            with suppress(InputError):
                return look_at(number)
        return look_at(0)
