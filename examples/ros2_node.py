"""A ROS 2 node around `digitus.Tracker`. docs/robot.md explains it, and says how far it has been tested.

    python examples/ros2_node.py --ros-args -p model:=hand.onnx -p frame_id:=base_link -r top/rgb:=/top/color/image_raw

It reads `<camera>/rgb` and `<camera>/depth`. It publishes `points/<keypoint>` in metres, only while that point is ok,
and `joint_states` if the run has a robot.
"""

import re
from functools import partial

import numpy as np
import rclpy
from geometry_msgs.msg import PointStamped
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image, JointState

import digitus

ENCODINGS = {"rgb8": ("u1", 3), "bgr8": ("u1", 3), "16UC1": ("u2", 1), "mono16": ("u2", 1), "32FC1": ("f4", 1)}
METRES = {"m": 1, "cm": 0.01, "mm": 0.001}


def pixels(image: Image) -> np.ndarray:
    if image.encoding not in ENCODINGS:
        raise ValueError(f"An image is encoded as {image.encoding}. Have the driver give one of {list(ENCODINGS)}.")
    kind, channels = ENCODINGS[image.encoding]
    rows = np.frombuffer(image.data, (">" if image.is_bigendian else "<") + kind).reshape(image.height, -1)
    array = rows[:, : image.width * channels].reshape(image.height, image.width, channels)
    return array[..., 0] if channels == 1 else array[..., ::-1] if image.encoding == "bgr8" else array


def seconds(image: Image) -> float:
    return image.header.stamp.sec + image.header.stamp.nanosec / 1e9


def topic(name: str) -> str:
    return re.sub(r"^(?=\d)|[^A-Za-z0-9]+", "_", name)


class TrackerNode(Node):
    """A timer takes the newest frames, so that one dead camera does not hold up the others."""

    def __init__(self) -> None:
        super().__init__("digitus")
        self.tracker = digitus.Tracker(self.declare_parameter("model", "hand.onnx").value)
        self.frame_id = self.declare_parameter("frame_id", "base_link").value  # that of the labels
        self.period = 1 / self.declare_parameter("rate", 30.0).value  # of the cameras
        self.images: dict[tuple[str, str], Image] = {}
        self.last = -np.inf
        for camera, kind in self.tracker.about.shapes:
            keep = partial(self.keep, (camera, kind))
            self.create_subscription(Image, f"{topic(camera)}/{kind}", keep, qos_profile_sensor_data)
        self.points = [
            self.create_publisher(PointStamped, f"points/{topic(name)}", 1) for name in self.tracker.keypoints
        ]
        self.joints = self.create_publisher(JointState, "joint_states", 1)
        self.create_timer(self.period / 4, self.step)

    def keep(self, key: tuple[str, str], image: Image) -> None:
        self.images[key] = image

    def step(self) -> None:
        """Take a sample once all of its frames are there, or once a later one shows that the rest will not come."""
        if not self.images:
            return
        newest = max(self.images.values(), key=seconds)
        now, frames = seconds(newest), {"rgb": {}, "depth": {}}
        fresh = {key: image for key, image in self.images.items() if now - seconds(image) < self.period / 2}
        if len(fresh) < len(self.tracker.about.shapes) and abs(now - self.last) < 1.5 * self.period:
            return
        for (camera, kind), image in fresh.items():
            frames[kind][camera] = pixels(image)
        self.images.clear()
        self.last = now
        self.publish(self.tracker.update(frames["rgb"], frames["depth"], now), newest.header.stamp)

    def publish(self, seen: digitus.Tracked, stamp: object) -> None:
        for message in seen.messages:
            self.get_logger().warning(message, throttle_duration_sec=5)
        for publisher, place, ok in zip(self.points, seen.points * METRES[seen.about.unit], seen.ok, strict=True):
            if ok:
                point = PointStamped()
                point.header.stamp, point.header.frame_id = stamp, self.frame_id
                point.point.x, point.point.y, point.point.z = place.tolist()
                publisher.publish(point)
        if seen.ok.all() and seen.joints:
            state = JointState(name=list(seen.joints), position=[float(angle) for angle in seen.joints.values()])
            state.header.stamp = stamp
            self.joints.publish(state)


if __name__ == "__main__":
    rclpy.init()
    rclpy.spin(TrackerNode())
