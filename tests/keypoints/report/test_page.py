"""The report's page, from made-up results whose cameras and errors are known."""

import base64
import re
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from bs4 import BeautifulSoup
from selenium import webdriver
from selenium.webdriver import Keys

from digitus.keypoints.calibration.result import Estimate
from digitus.keypoints.diagnostics.checking.finding import Finding
from digitus.keypoints.diagnostics.report import gallery, measures, verdicts
from digitus.keypoints.diagnostics.report.page import render
from digitus.keypoints.diagnostics.report.results import Results
from digitus.keypoints.diagnostics.report.verdicts import UNKNOWN, WRONG_LABEL, WRONG_MODEL
from digitus.keypoints.diagnostics.reprojection import Canvas
from digitus.keypoints.geometry.camera import Camera

MARKUP = "</script></title>\"'><img src=x onerror=document.title=1>{{7*7}}$x$"
OFF = np.array([0, 0, 0.04])  # which every camera sees across


def camera_at(angle, distance):
    """A camera that looks down at the origin."""
    back = np.array([np.cos(angle), np.sin(angle), 0.5]) / np.sqrt(1.25)
    right = np.array([-np.sin(angle), np.cos(angle), 0])
    rotation = np.stack([right, np.cross(-back, right), -back])
    intrinsics = np.array([[200.0, 0, 79.5], [0, 200, 59.5], [0, 0, 1]])
    return Camera((160, 120), intrinsics, rotation=rotation, translation=np.array([0, 0, distance]))


def made_up(views=3, keypoints=4, error=0.001, wrong=None, medians=(4, 2), noise=False):
    """Results of 60 samples. In sample 7, the first keypoint's `wrong` "label" or "prediction" is 40 mm off.

    `medians` are those of the earlier checks, as multiples of the last. One view alone errs as much as all do.
    """
    rng = np.random.default_rng(0)
    truth = rng.uniform(-0.05, 0.05, (keypoints, 3)) + rng.normal(0, 0.015, (160, keypoints, 3))
    training, truth = truth[:100], truth[100:] * [1, 1, 0.5]
    sigma = error * np.exp(rng.normal(0, 0.5, (60, keypoints, 1))).repeat(3, -1)
    points, labels = truth + sigma * rng.normal(size=truth.shape), truth.copy()
    if wrong:
        {"label": labels, "prediction": points}[wrong][7, 0] += OFF
    cameras = [camera_at(5.5 * view / views, 0.5 + 0.05 * view) for view in range(views)]
    estimates = [Estimate(f"camera{n}", camera, True, 20, 3, 0.2) for n, camera in enumerate(cameras)]

    def canvases(sample):
        window = np.array([[-0.5, -0.5], [159.5, 119.5]])
        for estimate in estimates:
            picture = (
                255 * rng.integers(0, 2, (120, 160, 3), np.uint8) if noise else np.full((120, 160, 3), 90, np.uint8)
            )
            for pixel in estimate.camera.project(truth[sample]):
                cv2.circle(picture, np.round(16 * pixel).astype(int), 48, (230, 200, 170), -1, cv2.LINE_AA, 4)
            yield Canvas(estimate.name, picture, estimate.camera.matrix, window, "")

    def predict(samples, given):
        return truth[samples] + sigma[samples] * rng.normal(size=truth[samples].shape)

    distance = 1000 * np.median(np.linalg.norm(points - labels, axis=-1))
    history = [
        {"step": 300 * n, "seconds": 40 * n, "train_loss": 1 / n - 1, "train_rmse_mm": 2 * times * distance}
        | {"held_out_rmse_mm": 0.8 * times * distance, "held_out_median_mm": times * distance}
        for n, times in enumerate([*medians, 1], 1)
    ]
    names, ids, every = (
        [f"tip{n}" for n in range(keypoints)],
        [f"take/{n}" for n in range(60)],
        np.ones((60, views), bool),
    )
    return Results(
        "hand", "rig/train.csv", "m", names, ids, points, sigma, labels, every, every, training, 0.9 * distance,
        history, estimates, lambda sample: list(canvases(sample)), predict,
    )  # fmt: skip


def untrusted():
    results = made_up(wrong="label")
    first, second, third = results.cameras
    second = replace(second, trusted=False, position_sigma_mm=60, rotation_sigma_deg=7, advice="Move the arm further.")
    return replace(results, cameras=[first, second, replace(third, camera=replace(third.camera, link="wrist"))])


def crowded():
    results = made_up(views=8, keypoints=64, noise=True)
    cameras = [replace(results.cameras[0], name=MARKUP), Estimate("w" * 300), *results.cameras[2:]]
    return replace(
        results,
        name="<i>run",
        cameras=cameras,
        keypoints=[f"<b>{MARKUP}", "k" * 300, *results.keypoints[2:]],
        ids=[f"{n}{MARKUP}{'i' * 5000}" for n in range(60)],
        findings=[Finding("warning", MARKUP, MARKUP, MARKUP)],
    )


CASES = {
    "untrusted": untrusted,
    "poor": lambda: made_up(error=0.02, medians=(1.1, 1.05)),
    "one": lambda: made_up(views=1, keypoints=1),
    "crowded": crowded,
}


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    for name, make in CASES.items():
        (folder / f"{name}.html").write_bytes(render(make()).encode())
    return {name: folder / f"{name}.html" for name in CASES}


@pytest.fixture(scope="module")
def parsed(pages):
    return {name: BeautifulSoup(path.read_bytes(), "html.parser") for name, path in pages.items()}


@pytest.fixture(scope="module")
def browser():
    """Naming the driver keeps selenium from downloading one."""
    driver, names = shutil.which("chromedriver"), ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if not (driver and program):
        pytest.skip("Chromium and chromedriver are not both installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage"):  # the last two are for containers
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def visit(browser, page, width):
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.get(page.as_uri())


def judged(results):
    return verdicts.judge(results, 7, results.canvases(7))


def test_views_that_each_see_the_prediction_blame_the_label_and_else_the_model():
    miss = judged(made_up(wrong="label"))
    assert (miss.keypoint, miss.verdict.answer, miss.sides) == (0, WRONG_LABEL, ["at the prediction"] * 3)
    assert judged(made_up(wrong="prediction")).verdict.answer == WRONG_MODEL


def test_no_label_is_blamed_by_one_view_an_unsure_model_views_that_disagree_or_a_mix_up():
    assert judged(made_up(views=1, wrong="label")).verdict.answer == UNKNOWN
    results = made_up(wrong="label")
    assert judged(replace(results, sigma=results.sigma + 0.02)).verdict.answer == WRONG_MODEL
    astray = replace(results, predict=lambda samples, given: results.points[samples] - OFF)
    assert judged(astray).verdict.reason.startswith("The views disagree")
    results.labels[7, 1] = results.points[7, 1] = results.points[7, 0]
    assert "mixed up" in judged(results).verdict.reason


@pytest.mark.parametrize(
    ("options", "training_share", "answer"),
    [
        ({}, 0.9, "more time"),
        ({}, 0.4, "more data"),
        ({"medians": (1.05, 1.02)}, 0.7, "more data"),
        ({"medians": (1.05, 1.02)}, 0.9, "better labels"),
        ({"medians": ()}, 0.9, "more time"),
        ({"wrong": "label"}, 0.9, "better labels"),
        ({"wrong": "prediction"}, 0.9, "more time"),  # one miss that makes most of the RMSE changes nothing
    ],
)
def test_the_next_step_follows_the_medians(options, training_share, answer):
    results = made_up(**options)
    results = replace(results, training_median_mm=training_share * results.model.median_mm)
    assert answer in verdicts.next_step(results, [judged(results)]).answer


def test_one_wild_point_decides_neither_the_keypoint_table_nor_what_is_said_of_sigma():
    usual, wild = made_up(), made_up(wrong="prediction")
    for key in ("doubted", "trusted"):
        assert measures.uncertainty(wild)[key] == pytest.approx(measures.uncertainty(usual)[key], rel=0.05)
    before, after = measures.by_keypoint(usual)[0], measures.by_keypoint(wild)[0]
    assert after["median"] == pytest.approx(before["median"], rel=0.05) and after["rmse"] > 2 * before["rmse"]


def test_a_close_up_has_its_marks_on_what_they_stand_for():
    slide = gallery.slides(made_up(keypoints=1, wrong="prediction"))["Worst"][0]
    assert slide.id == "take/7" and len(slide.close_ups) == 3
    for tile in slide.close_ups.values():
        picture = cv2.imdecode(np.frombuffer(base64.b64decode(tile.jpeg), np.uint8), cv2.IMREAD_GRAYSCALE)
        ((_, label, point),) = tile.marks
        np.testing.assert_allclose(np.argwhere(picture > 150).mean(0)[::-1] + 0.5, label, atol=3)
        assert np.linalg.norm(np.subtract(label, point)) > 0.2 * max(tile.size)


def test_the_page_opens_with_a_verdict_and_the_largest_miss(parsed):
    assert "has learnt" in parsed["untrusted"].select_one("main h2").text
    assert "no better than guessing" in parsed["poor"].select_one("main h2").text
    link = parsed["untrusted"].select_one("#largest")
    assert re.fullmatch(r"(39|40|41)\.\d\smm, for tip0 in sample take/7", link.text)
    assert parsed["untrusted"].select_one(link["href"]).select_one(".answer").text == WRONG_LABEL


def test_cameras_have_their_distance_uncertainty_and_trust(parsed):
    page = parsed["untrusted"].select_one("#cameras")
    assert [tag.text for tag in page.select(".trust")] == ["yes", "no", "yes"]
    assert [float(tag.text) for tag in page.select(".range")] == pytest.approx([0.5, 0.55], abs=0.03)
    assert all(text in page.text for text in ("±60 mm, ±7.0°", "Move the arm further.", "wrist", "and 2 trusted"))
    assert [tag.text for tag in page.select_one(".chart").select("text[style*=card]")] == ["1", "2"]


@pytest.mark.parametrize("case", CASES)
def test_the_page_stands_alone_links_every_section_and_fits_in_five_megabytes(pages, parsed, case):
    page = parsed[case]
    ids = [tag["id"] for tag in page.select("section, [id^=term-], .slide")]
    assert [link["href"][1:] for link in page.select("nav a")] == [tag["id"] for tag in page.select("section")]
    assert {link["href"][1:] for link in page.select("a")} <= set(ids)
    assert all(tag.get("src", tag.get("href")).startswith(("data:", "#")) for tag in page.select("[src], [href]"))
    assert pages[case].stat().st_size < 5_000_000 and not re.search(r"\b(nan|None|inf)\b", page.main.text)


def test_a_reader_steps_through_samples_hides_marks_and_enlarges_a_picture_on_a_phone(browser, pages):
    def find(selector):
        return browser.find_element("css selector", selector)

    def after(button):
        find(button).click()
        return find(".slide:not([hidden])").get_attribute("id")

    visit(browser, pages["untrusted"], 375)
    steps = "#next", "#next", "#previous", "button[data-kind=Typical]", "#largest"
    assert list(map(after, steps)) == ["worst-2", "worst-3", "worst-2", "typical-1", "worst-1"]
    assert find(".marks").is_displayed()
    find("#marks").click()
    assert not find(".marks").is_displayed()
    find(".picture").click()
    assert find("dialog svg").size["width"] == 375 > 2 * find(".picture").size["width"]
    find("#enlarged-marks").click()
    assert find("dialog .marks").is_displayed()
    find("dialog button").click()
    find("body").send_keys(Keys.LEFT)
    assert not find("dialog").is_displayed() and find("#position").text == "6 of 6"
    assert not browser.get_log("browser")


@pytest.mark.parametrize("width", [320, 1280])
def test_nothing_scrolls_sideways_and_names_stay_text(browser, pages, width):
    for page in pages.values():
        visit(browser, page, width)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    assert browser.title == "<i>run: digitus report" and not browser.get_log("browser")
    assert browser.find_element("css selector", ".camera h3 bdi").text == MARKUP
    assert browser.find_element("css selector", "#keypoints tbody th").text == f"<b>{MARKUP}"
    assert MARKUP in browser.find_element("css selector", ".slide .id").text
    assert not browser.find_elements("css selector", "[onerror], bdi *")
