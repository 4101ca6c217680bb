"""Render an SO-101 arm as its owners record it: colour video at 30 Hz, and a log of joint angles.

    python benchmarks/arm.py benchmarks/rigs/arm.json OUT --arm SO101/so101_new_calib.xml

The arm's MJCF, its meshes and the URDF beside it are in Simulation/SO101 of TheRobotStudio/SO-ARM100. It needs OSMesa
(Debian: libosmesa6), or another backend named in MUJOCO_GL.

Writes each part of the rig file as OUT/lerobot/PART (LeRobot v2.1, angles in degrees). With --tables, its every third
frame is also the table OUT/PART.csv, for the fixed cameras only. There the labels of `train` come from the log, and the
others are exact, for what the first camera's picture shows. OUT/truth.json has what a trainer must not read: cameras in
OpenCV's terms, delays and joint offsets.

Optional, per camera: `distortion` (k1, k2), `centre_px` (how far the principal point is off centre), `late_frames` (its
picture shows an earlier pose) and `link` (it rides on the arm). Per rig: `joint_offset_deg` (true angle less logged),
and `held` (radians, by joint: these do not move). Per part: `shift` (metres, by camera).
"""

import argparse
import json
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ.setdefault("MUJOCO_GL", "osmesa")
os.environ.setdefault("LP_NUM_THREADS", "1")

import av
import cv2
import mujoco
import numpy as np
import pandas as pd
from render import camera_axes
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

JOINTS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
LOW, HIGH = [-0.8, -0.6, -0.4, 0.3, -1.2, 0.0], [0.8, 0.7, 0.9, 1.5, 1.2, 1.0]
KEYPOINTS = {
    "fixed": ("gripper", [-0.0079, -0.000218, -0.098127]),
    "jaw": ("moving_jaw_so101_v1", [-0.01, -0.078, 0.019]),
}
ROBOT_FILE = """urdf = "{urdf}"
angles = "degrees"

[keypoints]
fixed = {{ link = "gripper_frame_link" }}
jaw = {{ link = "moving_jaw_so101_v1_link", at = [-0.01, -0.078, 0.019] }}
"""
FPS, FRAMES_PER_MOVE, STRIDE = 30, 24, 3
TO_OPENCV = np.diag([1, -1, -1])


def build_model(rig: dict) -> mujoco.MjModel:
    rng, box = np.random.default_rng(rig["seed"]), mujoco.mjtGeom.mjGEOM_BOX
    spec = mujoco.MjSpec.from_file(rig["arm"])
    for material in spec.materials:
        if material.rgba[0] > 0.5:
            material.rgba = [*rig["colour"], 1]
    spec.visual.headlight.ambient, spec.visual.headlight.diffuse = [0.35] * 3, [0.3] * 3
    spec.visual.quality.offsamples, spec.visual.map.znear = 0, 0.003
    spec.visual.global_.offwidth, spec.visual.global_.offheight = rig["size"]
    world = spec.worldbody
    world.add_light(pos=[0, 0, 2], dir=[0.2, 0, -1], castshadow=False)
    world.add_geom(type=box, size=[3, 3, 0.01], pos=[0, 0, -0.7], rgba=[0.4, 0.43, 0.5, 1])
    world.add_geom(type=box, size=[0.7, 0.6, 0.01], pos=[0.1, 0, -0.012], rgba=[0.7, 0.62, 0.55, 1])
    for number in range(110):
        if number < 50:  # clutter behind the arm
            angle, radius, size = rng.uniform(1, 5.3), rng.uniform(0.45, 0.6), rng.uniform(0.01, [0.05, 0.05, 0.15])
        else:  # scraps on the table
            angle, radius, size = rng.uniform(0, 7), rng.uniform(0.05, 0.4), [*rng.uniform(0.002, 0.012, 2), 0.0005]
        pos = [0.2 + radius * np.cos(angle), radius * np.sin(angle), 0]
        world.add_geom(type=box, size=size, pos=pos, rgba=[*rng.uniform(0.1, 0.9, 3), 1])
    world.add_body(name="cube", mocap=True).add_geom(type=box, size=[0.013] * 3, rgba=[0.8, 0.1, 0.1, 1])
    for camera in rig["cameras"]:
        quat = Rotation.from_matrix(camera_axes(camera).T).as_quat(scalar_first=True)
        carrier = spec.body(camera["link"]) if "link" in camera else world
        carrier.add_camera(name=camera["name"], pos=camera["position"], quat=quat, fovy=camera["fovy"])
    return spec.compile()


def lens(rig: dict, camera: dict) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the camera matrix, the distortion, and where each pixel lies in the ideal picture."""
    width, height = rig["size"]
    focal = height / 2 / np.tan(np.radians(camera["fovy"]) / 2)
    ideal = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
    distortion = np.array([*camera.get("distortion", [0, 0]), 0, 0, 0], float)
    matrix = ideal * (1 + np.diag([0.3, 0.3, 0]) * distortion.any())  # so that the corners stay filled
    matrix[:2, 2] += camera.get("centre_px", 0)
    pixels = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    warp = cv2.undistortPoints(pixels.reshape(-1, 1, 2), matrix, distortion, P=ideal)
    return matrix, distortion, warp.reshape(pixels.shape)


def keypoints(model: mujoco.MjModel, data: mujoco.MjData, angles: np.ndarray) -> np.ndarray:
    """Pose the arm, and return its keypoints."""
    data.qpos[:] = angles
    mujoco.mj_kinematics(model, data)
    bodies = [(data.body(name), at) for name, at in KEYPOINTS.values()]
    return np.stack([body.xpos + body.xmat.reshape(3, 3) @ at for body, at in bodies])


def plan_motion(rig: dict, model: mujoco.MjModel, rng: np.random.Generator) -> PchipInterpolator:
    """Return the true angles as a function of the frame: a smooth path through random poses above the table."""
    data, poses = mujoco.MjData(model), rng.uniform(LOW, HIGH, (400, 6))
    for joint, angle in rig.get("held", {}).items():
        poses[:, JOINTS.index(joint)] = angle
    above = [pose for pose in poses if 0.02 < keypoints(model, data, pose)[0, 2] < 0.25]
    moves = np.arange(-1, rig["frames"] // FRAMES_PER_MOVE + 2)
    return PchipInterpolator(moves * FRAMES_PER_MOVE, above[: len(moves)])


def render_episode(job: tuple[dict, Path, str, int]) -> list[list]:
    """Write an episode's videos and log, and return its rows of the table."""
    rig, out, part, episode = job
    rng = np.random.default_rng([rig["seed"], list(rig["parts"]).index(part), episode])
    model, frames, (width, height) = build_model(rig), rig["frames"], rig["size"]
    data, angles = mujoco.MjData(model), plan_motion(rig, model, rng)
    logged = angles(np.arange(frames)) - np.radians(rig.get("joint_offset_deg", 0))
    data.mocap_pos[0] = rng.uniform([0.15, -0.15, 0.011], [0.3, 0.15, 0.011])
    model.light_dir[0, :2], model.light_diffuse[0] = rng.uniform(-0.5, 0.5, 2), rng.uniform(0.3, 0.5)
    root, name = out / "lerobot" / part, f"episode_{episode:06d}"
    stills = {frame: f"{episode}_{frame}.jpg" for frame in range(0, frames, STRIDE) if rig["tables"]}
    for camera in rig["cameras"]:
        model.camera(camera["name"]).pos += rig["parts"][part].get("shift", {}).get(camera["name"], 0)
        video, warp = root / f"videos/chunk-000/observation.images.{camera['name']}/{name}.mp4", lens(rig, camera)[2]
        video.parent.mkdir(parents=True, exist_ok=True)
        gain = (rng.uniform(0.85, 1.1) * rng.uniform(0.95, 1.05, 3)).astype("f")
        grain = rng.normal(0, 2.5, (8, height, width, 3)).astype("f")
        with av.open(str(video), "w") as file, mujoco.Renderer(model, height, width) as renderer:
            stream = file.add_stream("h264", FPS, {"crf": "20", "preset": "veryfast"}, width=width, height=height)
            for frame in range(frames):
                keypoints(model, data, angles(frame - camera.get("late_frames", 0)))
                mujoco.mj_comPos(model, data)
                mujoco.mj_camlight(model, data)
                renderer.update_scene(data, camera["name"])
                seen = cv2.GaussianBlur(cv2.remap(renderer.render(), warp, None, cv2.INTER_LINEAR), (0, 0), 0.7)
                rgb = (seen * gain + grain[rng.integers(8)]).clip(0, 255).astype(np.uint8)
                file.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
                if frame in stills and "link" not in camera:
                    (out / part / camera["name"]).mkdir(parents=True, exist_ok=True)
                    cv2.imwrite(str(out / part / camera["name"] / stills[frame]), rgb[..., ::-1])
            file.mux(stream.encode())
    write_log(root / f"data/chunk-000/{name}.parquet", episode, logged)
    late, rows = rig["cameras"][0].get("late_frames", 0), []
    for frame, still in stills.items():
        pictures = [f"{part}/{camera}/{still}" for camera in fixed_cameras(rig)]
        labels = keypoints(model, data, logged[frame] if part == "train" else angles(frame - late))
        rows.append([f"{episode}/{frame}", episode, frame / FPS, *pictures, *labels.ravel().round(6)])
    return rows


def fixed_cameras(rig: dict) -> list[str]:
    return [camera["name"] for camera in rig["cameras"] if "link" not in camera]


def write_log(path: Path, episode: int, angles: np.ndarray) -> None:
    state, count = list(np.degrees(angles).astype(np.float32)), np.arange(len(angles))
    log = {"action": state, "observation.state": state, "timestamp": (count / FPS).astype(np.float32)}
    log |= {"frame_index": count, "episode_index": episode, "index": episode * len(angles) + count, "task_index": 0}
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(log).to_parquet(path)


def write_meta(rig: dict, meta: Path, episodes: int) -> None:
    joints = {"dtype": "float32", "shape": [6], "names": [f"{joint}.pos" for joint in JOINTS]}
    video = {"dtype": "video", "shape": [*rig["size"][::-1], 3], "names": ["height", "width", "channels"]}
    features = {"action": joints, "observation.state": joints}
    features |= {f"observation.images.{camera['name']}": video for camera in rig["cameras"]}
    for name in ("timestamp", "frame_index", "episode_index", "index", "task_index"):
        features[name] = {"dtype": "float32" if name == "timestamp" else "int64", "shape": [1], "names": None}
    info = {
        "codebase_version": "v2.1",
        "robot_type": "so101_follower",
        "fps": FPS,
        "chunks_size": 1000,
        "features": features,
        "total_episodes": episodes,
        "total_frames": episodes * rig["frames"],
        "splits": {"train": f"0:{episodes}"},
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    }
    meta.mkdir(exist_ok=True)
    (meta / "info.json").write_text(json.dumps(info, indent=1))
    (meta / "tasks.jsonl").write_text('{"task_index": 0, "task": "wave"}\n')
    lines = [{"episode_index": episode, "tasks": ["wave"], "length": rig["frames"]} for episode in range(episodes)]
    (meta / "episodes.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def truth(rig: dict, camera: dict) -> dict:
    """The pose takes the base's frame (or that of the link that carries the camera) to the camera's."""
    matrix, distortion, _ = lens(rig, camera)
    rotation = TO_OPENCV @ camera_axes(camera)
    arrays = {"camera_matrix": matrix, "distortion": distortion, "rotation": rotation}
    arrays["tvec"] = -rotation @ camera["position"]
    return camera | {key: value.tolist() for key, value in arrays.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rig", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--arm", type=Path, required=True, help="the arm's MJCF, with its URDF beside it")
    parser.add_argument("--tables", action="store_true", help="also write tables of still pictures")
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    rig = json.loads(arguments.rig.read_text()) | {"arm": str(arguments.arm), "tables": arguments.tables}
    out, urdf = arguments.out, arguments.arm.with_suffix(".urdf")
    columns = ["id", "group", "time", *(f"{camera}_rgb" for camera in fixed_cameras(rig))]
    columns += [f"{keypoint}_{axis}" for keypoint in KEYPOINTS for axis in "xyz"]
    with ProcessPoolExecutor(arguments.processes) as pool:
        jobs = {
            part: pool.map(render_episode, [(rig, out, part, episode) for episode in range(plan["episodes"])])
            for part, plan in rig["parts"].items()
        }
        for part, episodes in jobs.items():
            if rows := [row for rows in episodes for row in rows]:
                pd.DataFrame(rows, columns=columns).to_csv(out / f"{part}.csv", index=False)
            write_meta(rig, out / "lerobot" / part / "meta", rig["parts"][part]["episodes"])
    shutil.copyfile(urdf, out / "lerobot" / urdf.name)
    (out / "lerobot/robot.toml").write_text(ROBOT_FILE.format(urdf=urdf.name))
    cameras, offsets = [truth(rig, camera) for camera in rig["cameras"]], rig.get("joint_offset_deg", [0] * 6)
    (out / "truth.json").write_text(json.dumps({"cameras": cameras, "joint_offset_deg": offsets}, indent=1))


if __name__ == "__main__":
    main()
