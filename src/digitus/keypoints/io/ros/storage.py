"""The files of ROS 1 and ROS 2 bags, walked from the start.

A recorder writes its index last, so a bag that a crash cut off has none, and the rosbags library refuses it. A walk
needs no index, passes over the pixels, and notes where each picture lies so that it can be fetched alone.
"""

import bz2
import functools
import io
import shutil
import sqlite3
import struct
import tempfile
import weakref
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from compression import zstd
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import lz4.frame

from digitus.errors import InputError, reading
from digitus.files import cache_folder
from digitus.keypoints.io.frames import MAX_BYTES

type Place = tuple[int, int, int]  # the compressed chunk's position (or -1), then the message's offset and size
type Fetch = Callable[[Place], bytes]

LOOSE = -1
MAX_HEADER_BYTES = 1 << 20
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "bz2": bz2.BZ2Decompressor,
    "lz4": lz4.frame.LZ4FrameDecompressor,
    "zstd": zstd.ZstdDecompressor,
}


class Topic(NamedTuple):
    name: str
    kind: str  # the message's type without its package, such as `JointState`, or "" if it is not a standard one
    is_ros1: bool


class Message(NamedTuple):
    topic: Topic
    received: int  # nanoseconds, by the recorder's clock
    place: Place
    head: Callable[[int], bytes]  # its first bytes; valid until the next message is taken


def topic_of(name: str, type_name: str, encoding: str) -> Topic:
    package, kind = type_name.partition("/")[0], type_name.rpartition("/")[2]
    standard = package in ("sensor_msgs", "geometry_msgs", "std_msgs", "tf2_msgs", "tf") and encoding in ("ros1", "cdr")
    return Topic("/" + name.strip("/"), kind.replace("tfMessage", "TFMessage") if standard else "", encoding == "ros1")


def inflate(content: bytes, compression: str) -> bytes:
    """Return as much as can be decompressed, which of a chunk that is cut short is its first part."""
    if compression not in DECOMPRESSORS:
        raise ValueError(f"its compression, {compression[:20]!r}, is none of {', '.join(DECOMPRESSORS)}")
    decompressor, parts, size = DECOMPRESSORS[compression](), [], 0
    while not decompressor.eof and (part := decompressor.decompress(content, max_length=1 << 22)):
        parts.append(part)
        content, size = b"", size + len(part)
        require_small(size)
    return b"".join(parts)


def require_small(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it has a message or a compressed chunk past the limit of {MAX_BYTES >> 20} MB")


def read_at(file: BinaryIO, start: int, size: int, most: int = MAX_BYTES + 1) -> bytes:
    require_small(size := min(size, most))
    file.seek(start)
    return file.read(size)


def exactly(file: BinaryIO, size: int) -> bytes:
    if size > MAX_HEADER_BYTES or len(content := file.read(size)) < size:
        raise EOFError("it ends early")
    return content


def sized(file: BinaryIO) -> bytes:
    return exactly(file, int.from_bytes(exactly(file, 4), "little"))


class Storage(ABC):
    """One file of a bag."""

    def __init__(self, path: Path, unpacked: Path) -> None:
        self.path, self.unpacked = path, unpacked
        self.topics: dict[int, Topic] = {}
        self.bad_chunks = 0

    @abstractmethod
    def messages(self) -> Iterator[Message]:
        """Yield every whole message. If the file is cut short or damaged, raise after the last."""

    @abstractmethod
    def fetcher(self) -> Fetch:
        """Return a function that reads messages, for one thread at a time."""


class Chunked(Storage):
    """Records one after another, some of which are chunks of further records."""

    magic: bytes

    @abstractmethod
    def walk(self, file: BinaryIO, end: int, chunk: int) -> Iterator[Message]:
        """Yield the messages from here to `end`, in the file itself or in a decompressed chunk."""

    @abstractmethod
    def chunk_at(self, file: BinaryIO, position: int) -> bytes:
        """Return a compressed chunk's records."""

    def messages(self) -> Iterator[Message]:
        with self.unpacked.open("rb") as file:
            if file.read(len(self.magic)) != self.magic:
                raise ValueError("it does not begin like one")
            yield from self.walk(file, self.unpacked.stat().st_size, LOOSE)

    def inside(self, file: BinaryIO, position: int) -> Iterator[Message]:
        try:
            content = self.chunk_at(file, position)
            yield from self.walk(io.BytesIO(content), len(content), position)
        except ValueError, EOFError, OSError, RuntimeError, KeyError, zstd.ZstdError:  # the next chunk may be whole
            self.bad_chunks += 1

    def fetcher(self) -> Fetch:
        file = self.unpacked.open("rb")
        chunk_at = functools.lru_cache(1)(functools.partial(self.chunk_at, file))

        def fetch(place: Place) -> bytes:
            chunk, start, size = place
            return read_at(file, start, size) if chunk == LOOSE else chunk_at(chunk)[start : start + size]

        weakref.finalize(fetch, file.close)
        return fetch


class Ros1(Chunked):
    magic = b"#ROSBAG V2.0\n"
    MESSAGE, CHUNK, CHUNK_INFO, CONNECTION = 2, 5, 6, 7

    def walk(self, file: BinaryIO, end: int, chunk: int) -> Iterator[Message]:
        while (position := file.tell()) < end:
            header, size = self.record(file)
            operation, start = header["op"][0], file.tell()
            if operation == self.CHUNK_INFO:  # of the index, after the last message
                return
            if operation == self.CHUNK and header["compression"] == b"none":
                continue  # into it
            if operation == self.CHUNK and chunk == LOOSE:
                yield from self.inside(file, position)
                size = size or end  # that which was being written states no size
            elif start + size > end:
                break
            elif operation == self.CONNECTION:
                kind = self.fields(exactly(file, size))["type"].decode()
                self.topics[int.from_bytes(header["conn"])] = topic_of(header["topic"].decode(), kind, "ros1")
            elif operation == self.MESSAGE and (topic := self.topics.get(int.from_bytes(header["conn"]))):
                seconds, nanoseconds = struct.unpack("<II", header["time"])
                head = functools.partial(read_at, file, start, size)
                yield Message(topic, seconds * 10**9 + nanoseconds, (chunk, start, size), head)
            file.seek(start + size)
        if chunk == LOOSE:
            raise EOFError("it ends early")

    def chunk_at(self, file: BinaryIO, position: int) -> bytes:
        file.seek(position)
        header, size = self.record(file)
        return inflate(read_at(file, file.tell(), size or MAX_BYTES), header["compression"].decode())

    def record(self, file: BinaryIO) -> tuple[dict[str, bytes], int]:
        if "op" not in (header := self.fields(sized(file))):
            raise ValueError("a record is damaged")
        return header, int.from_bytes(exactly(file, 4), "little")

    @staticmethod
    def fields(content: bytes) -> dict[str, bytes]:
        found, start = {}, 0
        while start < len(content):
            end = start + 4 + int.from_bytes(content[start : start + 4], "little")
            name, _, value = content[start + 4 : end].partition(b"=")
            found[name.decode("latin-1")], start = value, end
        return found


class Mcap(Chunked):
    magic = b"\x89MCAP0\r\n"
    FOOTER, SCHEMA, CHANNEL, MESSAGE, CHUNK, DATA_END = 2, 3, 4, 5, 6, 15

    def __init__(self, path: Path, unpacked: Path) -> None:
        super().__init__(path, unpacked)
        self.schemas: dict[int, str] = {}

    def walk(self, file: BinaryIO, end: int, chunk: int) -> Iterator[Message]:
        while (position := file.tell()) < end:
            operation, size = struct.unpack("<BQ", exactly(file, 9))
            after = position + 9 + size
            if operation in (self.DATA_END, self.FOOTER):
                return
            if operation == self.CHUNK and chunk == LOOSE:
                if not self.chunk_header(file)[0]:
                    continue  # into it
                yield from self.inside(file, position)
            elif after > end or not operation:  # a crash may leave zeros
                break
            elif operation == self.SCHEMA:
                number = int.from_bytes(exactly(file, 2), "little")
                self.schemas[number] = sized(file).decode()
            elif operation == self.CHANNEL:
                number, schema = struct.unpack("<HH", exactly(file, 4))
                self.topics[number] = topic_of(sized(file).decode(), self.schemas.get(schema, ""), sized(file).decode())
            elif operation == self.MESSAGE and size >= 22:
                number, _, received, _ = struct.unpack("<HIQQ", exactly(file, 22))
                if topic := self.topics.get(number):
                    place = (chunk, position + 31, size - 22)
                    yield Message(topic, received, place, functools.partial(read_at, file, *place[1:]))
            file.seek(min(after, end))
        if chunk == LOOSE:
            raise EOFError("it ends early")

    def chunk_at(self, file: BinaryIO, position: int) -> bytes:
        file.seek(position + 9)
        compression, size, checksum = self.chunk_header(file)
        stored = read_at(file, file.tell(), size)
        content = inflate(stored, compression)
        if checksum and len(stored) == size and zlib.crc32(content) != checksum:
            raise ValueError("a chunk fails its checksum")
        return content

    @staticmethod
    def chunk_header(file: BinaryIO) -> tuple[str, int, int]:
        checksum = int.from_bytes(exactly(file, 28)[24:], "little")
        return sized(file).decode(), int.from_bytes(exactly(file, 8), "little"), checksum


class Sqlite(Storage):
    def connect(self) -> sqlite3.Connection:
        mode = "immutable=1" if self.unpacked == self.path else "mode=rw"  # which takes in a copy's write-ahead log
        database = sqlite3.connect(f"{self.unpacked.absolute().as_uri()}?{mode}", uri=True, check_same_thread=False)
        database.execute("PRAGMA writable_schema = ON")  # or a file that is cut short is not opened at all
        return database

    def messages(self) -> Iterator[Message]:
        database = self.connect()
        try:
            tables = "SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name IN ('topics', 'messages')"
            if database.execute(tables).fetchone() != (2,):
                raise ValueError("it has no tables of topics and messages")
            for number, *about in database.execute("SELECT id, name, type, serialization_format FROM topics"):
                self.topics[number] = topic_of(*about)
            for row, number, received in database.execute("SELECT id, topic_id, timestamp FROM messages ORDER BY id"):
                if topic := self.topics.get(number):
                    yield Message(topic, received, (LOOSE, row, 0), functools.partial(self.blob, database, row))
        finally:
            database.close()

    def fetcher(self) -> Fetch:
        database = self.connect()

        def fetch(place: Place) -> bytes:
            return self.blob(database, place[1])

        weakref.finalize(fetch, database.close)
        return fetch

    @staticmethod
    def blob(database: sqlite3.Connection, row: int, most: int = MAX_BYTES + 1) -> bytes:
        with database.blobopen("messages", "data", row, readonly=True) as blob:
            require_small(size := min(len(blob), most))
            return blob.read(size)


def open_storage(path: Path) -> Storage:
    """A file that is compressed whole, or that has a write-ahead log, is read from a copy in the cache."""
    name, journal = path.name.lower().removesuffix(".zstd"), path.with_name(f"{path.name}-wal")
    kind = Mcap if name.endswith(".mcap") else Sqlite if name.endswith(".db3") else Ros1
    if not path.is_file():
        raise InputError(f"{path} is a folder or a device. Give the path of a file.")
    if path.suffix.lower() != ".zstd" and not (journal.is_file() and journal.stat().st_size):
        return kind(path, path)
    with reading(path, "a ROS bag"):
        cache_folder().mkdir(parents=True, exist_ok=True)
        storage = kind(path, Path(tempfile.mkdtemp(".bag", dir=cache_folder()), name))
        weakref.finalize(storage, shutil.rmtree, storage.unpacked.parent, ignore_errors=True)
        room = shutil.disk_usage(storage.unpacked.parent).free // 2
        opener: Any = zstd.open if path.suffix.lower() == ".zstd" else open
        with opener(path, "rb") as source, storage.unpacked.open("wb") as copy:
            while block := source.read(1 << 22):
                if copy.tell() > room:
                    raise InputError(f"{path} must be unpacked, and {cache_folder()} has no room. Free some space.")
                copy.write(block)
        if journal.is_file():
            shutil.copyfile(journal, storage.unpacked.with_name(f"{name}-wal"))
    return storage


def unpacked(content: bytes) -> bytes:
    """Undo the compression of single messages, which `ros2 bag record --compression-mode message` applies."""
    return inflate(content, "zstd") if content.startswith(ZSTD_MAGIC) else content
