"""Render the benchmark rig: an Allegro hand holding an object, seen by fixed RGB-D cameras.

    python benchmarks/render.py benchmarks/rigs/clean.json OUT --hand wonik_allegro/right_hand.xml

It needs OSMesa (Debian: libosmesa6), or another backend named in MUJOCO_GL.

Writes OUT/lazydata in the course's layout (see docs/formats.md), and beside it the answers that
a trainer must not read: OUT/test_labels.csv and OUT/true_cameras.json (before any bump).

Optional faults, each modelled on the real recordings: per camera `pixel_aspect`, `bump_deg` (it
turns a little between `recordings`) and `stale_depth` (its depth shows another pose); per rig
`encoder_error_rad` (training labels come from noisy joint angles; test labels stay exact) and
`tip_grey` (0.9 is white, 0.1 as black as the hand).

With `frames_per_move` the set is one video, whose last part is the test set. `label_lead_frames`
then logs each training label that much later than its frames were taken. A camera's `depth_zoom`
below 1 gives its depth a wider view than its colour, and `depth_unit_mm` another unit.

With `"layout": "table"` it writes OUT/train.csv and OUT/test.csv instead, and each camera may have its own `size`, only
some `kinds` (rgb, depth), and be `mirrored`. The training table then has shares of `dropped_frames`, `missing_labels`
and `wrong_labels` (another sample's, or a thousand times too large).
"""

import argparse
import csv
import json
import os
import pickle
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

os.environ.setdefault("MUJOCO_GL", "osmesa")
os.environ.setdefault("LP_NUM_THREADS", "1")

import cv2
import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

TIP_OFFSET = {"ff_tip": 0.0267, "mf_tip": 0.0267, "rf_tip": 0.0267, "th_tip": 0.0423}
STEREO_BASELINE = 0.05  # metres, as on a RealSense D435


def smooth_noise(rng: np.random.Generator, height: int, width: int, cell: int) -> np.ndarray:
    coarse = rng.standard_normal((height // cell + 2, width // cell + 2), dtype=np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def camera_axes(camera: dict) -> np.ndarray:
    """Rows: right, up, backward."""
    back = np.subtract(camera["position"], camera["target"])
    back /= np.linalg.norm(back)
    right = np.cross(camera["up"], back)
    right /= np.linalg.norm(right)
    return np.stack([right, np.cross(back, right), back])


def focal_px(camera: dict) -> float:
    return camera["size"][1] / 2 / np.tan(np.radians(camera["fovy"]) / 2)


def sensor_width(camera: dict) -> int:
    return round(camera["size"][0] * camera.get("pixel_aspect", 1))


def canvas(rig: dict) -> tuple[int, int]:
    width, height = np.max([camera["size"] for camera in rig["cameras"]], 0).tolist()
    return 2 * width, height


def build_model(rig: dict) -> mujoco.MjModel:
    rng = np.random.default_rng(rig["seed"])
    spec = mujoco.MjSpec.from_file(rig["hand"])
    spec.material("black").rgba = [0.10, 0.10, 0.11, 1]
    spec.material("black").specular = 0.1
    spec.material("white").rgba = [rig.get("tip_grey", 0.9)] * 3 + [1]
    spec.visual.headlight.ambient, spec.visual.headlight.specular = [0.4] * 3, [0.0] * 3
    spec.visual.headlight.diffuse = [0.25] * 3
    spec.visual.quality.offsamples = 0
    spec.visual.global_.offwidth, spec.visual.global_.offheight = canvas(rig)
    world, kind = spec.worldbody, mujoco.mjtGeom

    def prop(shape: int, size: list, pos: list, rgb: list, **more: object) -> None:
        world.add_geom(type=shape, size=size, pos=pos, rgba=[*rgb, 1], contype=0, conaffinity=0, **more)

    prop(kind.mjGEOM_BOX, [9, 9, 0.01], [0, 0, -1.0], [0.45, 0.48, 0.52])
    prop(kind.mjGEOM_BOX, [0.4, 0.42, 0.01], [0, 0, -0.3], [0.78, 0.66, 0.55])
    prop(kind.mjGEOM_CYLINDER, [0.036, 0.12, 0], [-0.215, 0, -0.01], [0.07] * 3, quat=[1, 0, 1, 0])
    for _ in range(24):  # static clutter, some of it as white as a fingertip
        angle, radius = rng.uniform(0, 2 * np.pi), rng.uniform(0.2, 0.7)
        pos = [radius * np.cos(angle), radius * np.sin(angle), -0.29]
        prop(kind.mjGEOM_BOX, rng.uniform(0.005, 0.05, 3), pos, rng.choice([0.1, 0.5, 0.9]) + rng.uniform(-0.1, 0.1, 3))
    held = world.add_body(name="held", mocap=True)
    held.add_geom(name="held", type=kind.mjGEOM_BOX, size=[0.04] * 3)
    world.add_light(pos=[0, 0, 2], dir=[0, 0, -1], castshadow=False, specular=[0.05] * 3)
    for index, camera in enumerate(rig["cameras"]):
        world.add_camera(name=str(index), pos=camera["position"], fovy=camera["fovy"])
    return spec.compile()


def pose_scene(model: mujoco.MjModel, data: mujoco.MjData, rng: np.random.Generator) -> None:
    """Draw joints, an object and a light; redraw until nothing interpenetrates."""
    low, high = model.jnt_range.T
    held = model.geom("held")
    held.rgba[:3] = rng.uniform(0.75, 0.95) if rng.random() < 0.15 else rng.uniform(0.05, 0.9, 3)
    model.light_dir[0] = [*rng.uniform(-0.5, 0.5, 2), -1]
    model.light_diffuse[0] = rng.uniform(0.2, 0.5)
    while True:
        curl = np.repeat(rng.beta(1.4, 2.0, 4), 4)
        share = np.clip(curl + rng.normal(0, 0.13, 16), 0, 1)
        share[[0, 4, 8]] = np.clip(rng.normal(0.5, 0.15, 3), 0, 1)
        share[12:14] = rng.uniform(0.15, 1, 2)
        data.qpos[:] = low + share * (high - low)
        held.size[:] = rng.uniform(0.014, 0.028, 3)
        data.mocap_pos[0] = rng.uniform([-0.05, -0.035, 0.035], [0.04, 0.045, 0.06])
        data.mocap_quat[0] = Rotation.from_rotvec(rng.normal(0, [0.25, 0.25, 1])).as_quat(scalar_first=True)
        mujoco.mj_forward(model, data)
        if data.ncon == 0 or data.contact.dist.min() > -0.003:
            return


def pose_in_video(rig: dict, model: mujoco.MjModel, data: mujoco.MjData, frame: float) -> None:
    """Glide from one drawn pose to the next, and rest there a moment."""
    move, part = divmod(frame / rig["frames_per_move"], 1)
    moving = (data.qpos, data.mocap_pos, data.mocap_quat)
    pose_scene(model, data, np.random.default_rng([rig["seed"], 99, int(move)]))
    before = [values.copy() for values in moving]
    pose_scene(model, data, np.random.default_rng([rig["seed"], 99, int(move) + 1]))
    share = (1 - np.cos(np.pi * min(1.3 * part, 1))) / 2
    for values, start in zip(moving, before, strict=True):
        values[:] = start + share * (values - start)
    mujoco.mj_forward(model, data)


def keypoints_in_palm_frame(data: mujoco.MjData, names: list[str]) -> np.ndarray:
    bodies = [data.body(name) for name in names]
    points = [b.xpos + b.xmat.reshape(3, 3)[:, 2] * TIP_OFFSET.get(n, 0) for n, b in zip(names, bodies, strict=True)]
    return np.stack(points) @ data.body("palm").xmat.reshape(3, 3)


def sense_colour(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    height, width, _ = rgb.shape
    image = cv2.GaussianBlur(rgb.astype(np.float32), (0, 0), 0.7)
    image *= rng.uniform(0.8, 1.15) * rng.uniform(0.94, 1.06, 3).astype(np.float32)
    image *= 1 + 0.05 * smooth_noise(rng, height, width, 48)[..., None]
    image += 2.5 * rng.standard_normal(image.shape, dtype=np.float32)
    return image.clip(0, 255).astype(np.uint8)


def sense_depth(metres: np.ndarray, focal: float, rng: np.random.Generator) -> np.ndarray:
    """Stereo depth in whole millimetres: fat ragged edges, shadows and holes (0), wild outliers."""
    height, width = metres.shape
    cols, rows = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
    jitter = [grid + 0.9 * smooth_noise(rng, height, width, 5) for grid in (cols, rows)]
    z = cv2.remap(cv2.erode(metres, np.ones((3, 3))), *jitter, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    other_eye = cols - focal * STEREO_BASELINE / z
    hidden = other_eye > np.minimum.accumulate(other_eye[:, ::-1], axis=1)[:, ::-1] + 1
    millimetres = 1000 * (z + 0.008 * z**2 * smooth_noise(rng, height, width, 8))
    blobs = smooth_noise(rng, height, width, 6)
    millimetres[hidden | (blobs > 2.2)] = 0
    millimetres[blobs < -3.3] = rng.choice([2500, 9000, 65535])
    return millimetres.round().clip(0, 65535)


@cache
def open_rig(text: str) -> tuple:
    rig = json.loads(text)
    model = build_model(rig)
    gl = mujoco.GLContext(*canvas(rig))
    gl.make_current()
    context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
    return rig, model, mujoco.MjData(model), mujoco.MjvScene(model, 200), context, gl


def shoot(text: str, index: int, recording: int) -> tuple[np.ndarray, np.ndarray]:
    """One camera's ideal colour and depth (metres) of the scene as it stands."""
    rig, model, data, scene, context, _ = open_rig(text)
    camera = rig["cameras"][index]
    turn = np.random.default_rng([rig["seed"], index, recording]).normal(0, camera.get("bump_deg", 0), 3)
    data.cam_xmat[index] = (camera_axes(camera).T @ Rotation.from_rotvec(turn, degrees=True).as_matrix()).ravel()
    view = mujoco.MjvCamera()
    view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, index
    mujoco.mjv_updateScene(model, data, mujoco.MjvOption(), None, view, mujoco.mjtCatBit.mjCAT_ALL, scene)
    size, width, height = camera["size"], sensor_width(camera), camera["size"][1]
    rgb, buffer = np.empty((height, width, 3), np.uint8), np.empty((height, width), np.float32)
    viewport = mujoco.MjrRect(0, 0, width, height)
    mujoco.mjr_render(viewport, scene, context)
    mujoco.mjr_readPixels(rgb, buffer, viewport, context)
    near, far = model.stat.extent * np.array([model.vis.map.znear, model.vis.map.zfar])
    metres = (near / (1 - buffer[::-1] * (1 - near / far))).astype(np.float32)
    return cv2.resize(rgb[::-1], size), cv2.resize(metres, size, interpolation=cv2.INTER_NEAREST_EXACT)


def render_sample(job: tuple[str, Path, int, int]) -> np.ndarray:
    """Write one sample; return its exact label and the one that the robot would log."""
    text, folder, number, field_id = job
    rig, model, data, *_ = open_rig(text)
    rng = np.random.default_rng([rig["seed"], number])
    recording = field_id * rig.get("recordings", 1) // (rig["train"] + rig["test"])
    if "frames_per_move" in rig:
        pose_in_video(rig, model, data, field_id)
    else:
        pose_scene(model, data, rng)
    shots = [shoot(text, index, recording) for index in range(len(rig["cameras"]))]
    exact = keypoints_in_palm_frame(data, rig["keypoints"])
    if "label_lead_frames" in rig:
        pose_in_video(rig, model, data, field_id + rig["label_lead_frames"])
    if "encoder_error_rad" in rig:
        data.qpos += rng.normal(0, rig["encoder_error_rad"], model.nq)
        mujoco.mj_kinematics(model, data)
    logged = keypoints_in_palm_frame(data, rig["keypoints"])
    (folder / "rgb").mkdir(parents=True, exist_ok=True)
    depths = []
    for index, (camera, (rgb, metres)) in enumerate(zip(rig["cameras"], shots, strict=True)):
        if camera.get("stale_depth"):
            pose_scene(model, data, rng)
            metres = shoot(text, index, recording)[1]
        if camera.get("mirrored"):
            rgb, metres = cv2.flip(rgb, 1), cv2.flip(metres, 1)
        cv2.imwrite(str(folder / "rgb" / f"{index}.png"), sense_colour(rgb, rng)[..., ::-1])
        depth = sense_depth(metres, focal_px(camera), rng)
        zoom = cv2.getRotationMatrix2D((depth.shape[1] / 2, depth.shape[0] / 2), 0, camera.get("depth_zoom", 1))
        depth = cv2.warpAffine(depth, zoom, camera["size"], flags=cv2.INTER_NEAREST)
        depths.append((depth / camera.get("depth_unit_mm", 1)).round().clip(0, 65535))
    if rig.get("layout") == "table":
        (folder / "depth").mkdir(exist_ok=True)
        for index, depth in enumerate(depths):
            cv2.imwrite(str(folder / "depth" / f"{index}.png"), depth.astype(np.uint16))
    else:
        np.save(folder / "depth.npy", np.stack(depths).astype(np.float32))
        (folder / "field_id.pkl").write_bytes(pickle.dumps(str(field_id)))
    return np.stack([exact.ravel(), logged.ravel()])


def projection_matrices(rig: dict) -> list:
    """3x4 matrices from label coordinates to pixels; pixel (0, 0) is the top-left pixel's centre."""
    palm_to_world = Rotation.from_quat([0, 1, 0, 1], scalar_first=True).as_matrix()
    matrices = []
    for camera in rig["cameras"]:
        width, height = camera["size"]
        focal, rotation = focal_px(camera), np.diag([1, -1, -1]) @ camera_axes(camera)
        squeeze = width / sensor_width(camera) * (-1 if camera.get("mirrored") else 1)
        intrinsics = np.array([[focal * squeeze, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        matrices.append((intrinsics @ np.c_[rotation @ palm_to_world, -rotation @ camera["position"]]).tolist())
    return matrices


def write_table(rig: dict, out: Path, part: str, ids: np.ndarray, labels: np.ndarray) -> None:
    """Write one part's table, in time order. Only the training part has flaws."""
    rng, flaws = np.random.default_rng([rig["seed"], 7]), rig if part == "train" else {}
    labels = labels.reshape(len(labels), -1, 3).copy()
    wrong = np.flatnonzero(rng.random(len(labels)) < flaws.get("wrong_labels", 0))
    labels[wrong] = labels[rng.integers(len(labels), size=len(wrong))]
    labels[wrong[::5]] *= 1000
    labels[rng.random(labels.shape[:2]) < flaws.get("missing_labels", 0)] = np.nan
    dropped = rng.random((len(labels), len(rig["cameras"]))) < flaws.get("dropped_frames", 0)
    streams = [(view, kind) for view, one in enumerate(rig["cameras"]) for kind in one.get("kinds", ["rgb", "depth"])]
    with (out / f"{part}.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        points = [f"{name}_{axis}" for name in rig["keypoints"] for axis in "xyz"]
        writer.writerow(["id", *(f"cam{view}_{kind}" for view, kind in streams), *points])
        for row in np.argsort(ids):
            paths = ["" if dropped[row, view] else f"frames/{part}/X/{row}/{kind}/{view}.png" for view, kind in streams]
            writer.writerow([ids[row], *paths, *(f"{value:.7f}" for value in labels[row].ravel())])


def write_course_labels(out: Path, train: np.ndarray, test_ids: np.ndarray, test: np.ndarray) -> None:
    (out / "lazydata/train/Y").mkdir(parents=True, exist_ok=True)
    for i, label in enumerate(train):
        np.save(out / "lazydata/train/Y" / f"{i}.npy", label)
    header = ",".join(["ID"] + [f"FINGER_POS_{i + 1}" for i in range(test.shape[1])])
    formats = ["%d"] + ["%.7f"] * test.shape[1]
    np.savetxt(out / "test_labels.csv", np.c_[test_ids, test], formats, ",", header=header, comments="")


def render(rig_file: Path, out: Path, hand: Path) -> None:
    rig = json.loads(rig_file.read_text()) | {"hand": str(hand)}
    rig["cameras"] = [{"size": rig.get("size")} | camera for camera in rig["cameras"]]
    as_table = rig.get("layout") == "table"
    text = json.dumps(rig)  # which workers can cache by
    rng = np.random.default_rng(rig["seed"])
    splits = [(split, i) for split in ("train", "test") for i in range(rig[split])]
    ids = np.arange(len(splits)) if "frames_per_move" in rig else rng.permutation(len(splits))
    frames = out / ("frames" if as_table else "lazydata")
    jobs = [(text, frames / s / "X" / str(i), n, int(ids[n])) for n, (s, i) in enumerate(splits)]
    with ProcessPoolExecutor() as pool:
        labels = np.stack(list(pool.map(render_sample, jobs, chunksize=16)))
    train, test = labels[: rig["train"], 1], labels[rig["train"] :, 0]
    if as_table:
        write_table(rig, out, "train", ids[: rig["train"]], train)
        write_table(rig, out, "test", ids[rig["train"] :], test)
    else:
        write_course_labels(out, train, ids[rig["train"] :], test)
    (out / "true_cameras.json").write_text(json.dumps(projection_matrices(rig)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rig_file", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--hand", type=Path, required=True, help="right_hand.xml of MuJoCo Menagerie's wonik_allegro")
    render(**vars(parser.parse_args()))
