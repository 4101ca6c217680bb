"""Write the small recordings beside this file, each with its format's own writer.

    python3 write.py ros1.bag          with Debian's python3-rosbag 1.15.15, and the packages of its messages
    python write.py ros2.mcap          with mcap-ros2-support 0.6.0
    python write.py lerobot-v2.1       with lerobot 0.3.3
    python write.py lerobot-v3.0       with lerobot 0.7.1

In each, frame n is taken at n / 10 s. Its colour is (200, 30 n, 40), and its depth is 500 + 10 n mm. The shoulder of
arm.urdf is at 0.2 + t radians, and the elbow at 0.5 - 2 t.
"""

import math
import struct
import sys
import zlib
from pathlib import Path

HERE, EPOCH, FRAMES, SIDE = Path(__file__).parent, 1_730_000_000, 6, 16


def png(pixel, bits, colour_type):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = struct.pack(">IIBBBBB", SIDE, SIDE, bits, colour_type, 0, 0, 0)
    rows = zlib.compress((b"\0" + pixel * SIDE) * SIDE)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + rows) + chunk(b"IEND")


def messages():
    """Yield the topic, the type, the milliseconds and the fields of each message."""
    yield "/robot_description", "std_msgs/String", -20, {"data": (HERE / "arm.urdf").read_text()}
    lens = {"K": [20.0, 0, 7.5, 0, 21, 7.5, 0, 0, 1], "D": [-0.1, 0, 0, 0, 0], "distortion_model": "plumb_bob"}
    yield "/top/color/camera_info", "sensor_msgs/CameraInfo", -20, {"width": SIDE, "height": SIDE, **lens}
    for ms in range(-20, 100 * FRAMES, 10):
        n, t = ms // 100, ms / 1000
        if ms % 40 == 20:
            state = {"name": ["elbow", "shoulder"], "position": [0.5 - 2 * t, 0.2 + t]}
            yield "/joint_states", "sensor_msgs/JointState", ms, state
        if ms % 100 == 0:
            size = {"width": SIDE, "height": SIDE}
            raw = {"encoding": "bgr8", "step": 3 * SIDE, "data": bytes([40, 30 * n, 200]) * SIDE**2}
            yield "/top/color/image_raw", "sensor_msgs/Image", ms, size | raw
            raw = {"encoding": "16UC1", "step": 2 * SIDE, "data": struct.pack("<H", 500 + 10 * n) * SIDE**2}
            yield "/top/aligned_depth_to_color/image_raw", "sensor_msgs/Image", ms, size | raw
            packed = {"format": "rgb8; png compressed bgr8", "data": png(bytes([200, 30 * n, 40]), 8, 2)}
            yield "/side/rgb/image_raw/compressed", "sensor_msgs/CompressedImage", ms, packed
            code = struct.pack(">H", math.floor(10100 / (0.5 + n / 100) - 1009))
            data = struct.pack("<iff", 0, 10100, -1009) + png(code, 16, 0)
            packed = {"format": "32FC1; compressedDepth png", "data": data}
            yield "/side/depth/image/compressedDepth", "sensor_msgs/CompressedImage", ms, packed


def ros1(path):
    import genpy
    import rosbag
    from roslib.message import get_message_class

    with rosbag.Bag(path, "w", compression="bz2", chunk_threshold=1500) as bag:
        for topic, kind, ms, fields in messages():
            message, stamp = get_message_class(kind)(**fields), genpy.Time(EPOCH) + genpy.Duration(0, ms * 10**6)
            if hasattr(message, "header"):
                message.header.stamp = stamp
            bag.write(topic, message, stamp + genpy.Duration(0.04 * ("image" in topic)))


def ros2(path):
    from mcap_ros2.writer import Writer
    from rosbags.typesys import Stores, get_typestore

    store, schemas = get_typestore(Stores.ROS2_JAZZY), {}
    with Writer(str(path), chunk_size=1500) as bag:
        for topic, kind, ms, fields in messages():
            name, stamp = kind.replace("/", "/msg/"), EPOCH * 10**9 + ms * 10**6
            if name not in schemas:
                schemas[name] = bag.register_msgdef(name, store.generate_msgdef(name, ros_version=2)[0])
            message = {key.lower(): value for key, value in fields.items()}
            if "k" in message:
                message |= {key: list(map(float, message[key])) for key in "kd"}
            message["header"] = {"stamp": {"sec": stamp // 10**9, "nanosec": stamp % 10**9}}
            bag.write_message(topic, schemas[name], message, stamp + 40 * 10**6 * ("image" in topic))


def lerobot(path):
    import numpy as np
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    is_v3, names = "v3" in path.name, ["height", "width", "channels"]
    features = {
        "observation.state": {"dtype": "float32", "shape": (2,), "names": ["shoulder.pos", "elbow.pos"]},
        "observation.images.top": {"dtype": "video", "shape": (64, 64, 3), "names": names},
        "observation.images.side": {"dtype": "image", "shape": (64, 64, 3), "names": names},
    }
    if is_v3:
        depth = {"dtype": "video", "shape": (64, 64, 1), "names": names, "info": {"is_depth_map": True}}
        features["observation.images.top_depth"] = depth
    dataset = LeRobotDataset.create("digitus/arm", 10, features, root=path, video_backend="pyav")
    for _ in range(2):
        for n in range(FRAMES):
            frame = {key: np.full((64, 64, 3), (200, 30 * n, 40), np.uint8) for key in features}
            frame["observation.state"] = np.array([0.2 + n / 10, 0.5 - n / 5], np.float32)
            if is_v3:
                frame["observation.images.top_depth"] = np.full((64, 64, 1), 500 + 10 * n, np.uint16)
                dataset.add_frame(frame | {"task": "wave"})
            else:
                dataset.add_frame(frame, "wave")
        dataset.save_episode(**({"parallel_encoding": False} if is_v3 else {}))
    if is_v3:
        dataset.finalize()


if __name__ == "__main__":
    {"ros1": ros1, "ros2": ros2, "lero": lerobot}[sys.argv[1][:4]](HERE / sys.argv[1])
