"""The standard messages, by ROS's own definitions. A bag's are never used, since rosbags would compile them to code."""

import functools
import struct
from typing import Any

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from digitus.keypoints.io.frames import MAX_BYTES
from digitus.keypoints.io.ros.storage import ZSTD_MAGIC, Message, Topic, unpacked

PICTURES = ("Image", "CompressedImage")
POSES = ("PoseStamped", "PointStamped", "TransformStamped", "PoseWithCovarianceStamped", "Pose", "Point")
PACKAGES = (
    dict.fromkeys((*PICTURES, "CameraInfo", "JointState"), "sensor_msgs")
    | dict.fromkeys(POSES, "geometry_msgs")
    | {"TFMessage": "tf2_msgs", "String": "std_msgs"}
)


@functools.cache
def typestore(is_ros1: bool) -> Typestore:
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))
    return store


def parse(topic: Topic, content: bytes) -> Any:
    store, name = typestore(topic.is_ros1), f"{PACKAGES[topic.kind]}/msg/{topic.kind}"
    return store.deserialize_ros1(content, name) if topic.is_ros1 else store.deserialize_cdr(unpacked(content), name)


def content_of(message: Message) -> bytes:
    return message.head(MAX_BYTES + 1)


def stamp_of(parsed: Any) -> int:
    """Return the nanoseconds in a message's header, or 0 if it has none."""
    return int(parsed.header.stamp.sec * 10**9 + parsed.header.stamp.nanosec) if hasattr(parsed, "header") else 0


def peek_stamp(message: Message) -> int:
    """Return a picture's stamp without reading its pixels. It follows ROS 1's counter, or CDR's byte order."""
    head = message.head(12)
    if not message.topic.is_ros1 and head.startswith(ZSTD_MAGIC):
        head = unpacked(content_of(message))
    seconds, nanoseconds = struct.unpack_from("<iI" if message.topic.is_ros1 or head[1] & 1 else ">iI", head, 4)
    return int(seconds * 10**9 + nanoseconds)
