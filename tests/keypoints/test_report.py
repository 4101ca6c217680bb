import csv
import re
import shutil

import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from selenium import webdriver
from selenium.webdriver import Keys

import digitus
from digitus.keypoints.diagnostics.report import page
from digitus.keypoints.diagnostics.report.charts import BOTTOM, TOP, Series, chart
from digitus.keypoints.io.layouts import open_dataset

MARKUP = "</script></title>\"'><img src=x onerror=document.title=1>{{7*7}}"
CAMERAS = [MARKUP, "w" * 300, *(f"camera{number}" for number in range(6))]
KEYPOINTS = [f"<b>{MARKUP}", "k" * 300, *(f"joint{number}" for number in range(62))]


def parsed(run):
    return BeautifulSoup((run.folder / "report.html").read_bytes(), "html.parser")


def numbers(tags):
    return [float(tag.text.replace(",", "")) for tag in tags]


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """A regressor that holds nothing out, on as many views and keypoints as a rig may have, and pictures of noise."""
    folder, rng = tmp_path_factory.mktemp("crowded"), np.random.default_rng(0)
    Image.fromarray(255 * rng.integers(0, 2, (330, 330, 3), np.uint8)).save(folder / "noise.bmp")
    with (folder / "train.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", *(f"{c}_rgb" for c in CAMERAS), *(f"{k}_{axis}" for k in KEYPOINTS for axis in "xyz")])
        for row in range(90):
            frames = ["noise.bmp"] * 7 + ["" if row % 2 else "noise.bmp"]
            writer.writerow([f"{row}{MARKUP}{'i' * 5000}", *frames, *rng.normal(0, 0.05, 3 * 64)])
    options = {"model": "small", "resize": 32, "crop": "whole", "steady": False, "merge_validation": True}
    return digitus.train(folder, folder / "<i>run", epochs=1, device="cpu", **options)


@pytest.fixture(scope="module")
def held_out(run, scene):
    """The labels that were trained on, and the held-out samples' ids, frames and labels."""
    dataset = open_dataset(scene, "train")
    parts = {row["id"]: row["part"] for row in csv.DictReader((run.folder / "samples.csv").read_text().splitlines())}
    held = np.array([parts[name] == "held-out" for name in dataset.ids])
    samples = [dataset.read(row, dataset.cameras) for row in np.flatnonzero(held)]
    frames = [{c: np.array([s[v][kind] for s in samples]) for v, c in enumerate(dataset.cameras)} for kind in (0, 1)]
    return dataset.labels[~held], np.array(dataset.ids)[held].tolist(), frames, dataset.labels[held]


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


def visit(browser, run, width):
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.get((run.folder / "report.html").as_uri())


def test_the_figures_are_those_that_a_user_gets_from_the_saved_model(run, held_out):
    trained, ids, frames, labels = held_out
    seen, report = digitus.load(run.folder).predict(*frames), parsed(run)
    errors, guessed = 1000 * (seen.points - labels), 1000 * (trained.mean(0) - labels)
    expected = [np.sqrt(np.mean(errors**2)), np.sqrt(np.mean(guessed**2))]
    assert numbers(report.select("#rmse, #mean-rmse")) == pytest.approx(expected, rel=0.01)
    table = [numbers(row.select("td")[:3]) for row in report.select("#keypoints tbody tr")]
    np.testing.assert_allclose(table, np.sqrt(np.mean(errors**2, 0)), rtol=0.02)
    within = 100 * np.mean(np.abs(errors) <= 2000 * seen.sigma)
    assert float(report.select_one("#within").text[:-1]) == pytest.approx(within, abs=1)
    worst = np.argsort(-np.linalg.norm(errors, axis=-1).mean(1))[:2]
    assert [tag.text for tag in report.select("[data-kind=Worst] .id")[:2]] == [ids[number] for number in worst]


def test_a_cameras_contribution_is_what_dropping_its_frames_costs(run, held_out):
    _, ids, frames, labels = held_out
    slide, model = parsed(run).select_one(".slide"), digitus.load(run.folder)
    number = ids.index(slide.select_one(".id").text)
    for lost, told in zip(model.cameras, re.findall(r"without it: (\S+) mm", slide.text), strict=True):
        points = model.predict(*({c: kind[c][number] for c in kind if c != lost} for kind in frames)).points
        assert float(told) == pytest.approx(1000 * np.linalg.norm(points - labels[number], axis=-1).mean(), rel=0.02)


def test_the_largest_rig_fits_in_five_megabytes_and_says_what_it_lacks(crowded):
    assert (crowded.folder / "report.html").stat().st_size < 5_000_000
    report = parsed(crowded)
    assert "nothing was held out" in report.select_one("#error").text and "0 of 8 found" in report.text
    assert "copies of another's" in report.select_one("#findings .warn").text
    assert len(report.select_one(".slide").select("img")) == 8 + 2  # and two diagrams
    assert not [
        tag for tag in report.select("[src], [href]") if not tag.get("src", tag.get("href")).startswith(("data:", "#"))
    ]


def test_a_report_that_fails_costs_only_the_report(command, run, edited, tmp_path, monkeypatch):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    monkeypatch.setattr(page, "render", lambda values: 1 / 0)
    status, out, error = command("train", edited(), "--out", folder, "--overwrite", "--epochs", 1, "--model", "small")
    assert status == 0 and "without report.html" in error and "Report:" not in out
    assert not (folder / "report.html").exists() and digitus.load(folder).run.held_out.samples == 4


def test_late_labels_one_depth_camera_an_unlabelled_keypoint_and_failing_checks_are_told_of(
    edited, tmp_path, monkeypatch
):
    monkeypatch.setattr(page, "findings", lambda *arguments: 1 / 0)

    def edit(number, row):
        row.update({"thumb_x": ""} if number > 10 else {})
        return {column: cell for column, cell in row.items() if column == "top_depth" or not cell.endswith(".png")}

    report = parsed(digitus.train(edited(edit), tmp_path / "run", epochs=1, model="small", delay=1))
    assert "1 frame" in report.select_one("#delay").text and "one camera, top" in report.text
    assert "ZeroDivisionError" in report.select_one("#findings .bad").text
    assert [cell.text for cell in report.select("#keypoints tbody tr")[-1].select("td")[:4]] == ["–"] * 4


@pytest.mark.parametrize("name", ["report.html", "cameras.yaml"])
def test_a_users_file_of_the_same_name_is_not_replaced(command, edited, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert command("train", edited(), "--out", tmp_path)[0] == 2 and (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("values", [[2.0], [0.5, 0.5], [300, 0.02], [1.01, 1.02], [-1, 0, 3, np.nan], [1e-9, 1e9]])
def test_a_charts_ticks_read_the_values_at_their_places(values, log):
    drawn = chart("", "", [Series("", "main", range(len(values)), values)], log_y=log)
    places, texts = zip(*drawn.y_ticks, strict=True)
    scale = np.log if log else np.asarray
    line = np.polyfit(scale(np.array(texts, float)), places, 1)
    shown = [value for value in values if value > (0 if log else -np.inf)]
    heights = [y for _, y in drawn.lines[0][1]]
    np.testing.assert_allclose(heights, np.polyval(line, scale(shown)), atol=0.5)
    assert 2 <= len(places) <= 8 and TOP <= min(heights) <= max(heights) <= BOTTOM


def test_a_reader_steps_through_typical_and_worst_samples(browser, run):
    def shown():
        (slide,) = [one for one in browser.find_elements("css selector", ".slide") if one.is_displayed()]
        assert [picture.get_property("naturalWidth") > 0 for picture in slide.find_elements("tag name", "img")] == [
            True
        ] * 3
        return float(slide.find_element("css selector", ".distance").text)

    def after(button):
        browser.find_element("css selector", button).click()
        return shown()

    visit(browser, run, 1280)
    typical = [shown(), after("#next")]
    worst = [after("button[data-kind=Worst]"), after("#next"), after("#next")]
    assert typical[0] < typical[1] < worst[2] < worst[1] < worst[0]
    assert after("#previous") == worst[1]
    browser.find_element("tag name", "body").send_keys(Keys.LEFT, Keys.LEFT)
    assert browser.find_element("id", "position").text == "6 of 6"
    assert not browser.get_log("browser")


@pytest.mark.parametrize("width", [320, 1280])
def test_nothing_scrolls_sideways_and_names_stay_text(browser, run, crowded, width):
    for one in (run, crowded):
        visit(browser, one, width)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    assert browser.title == "<i>run: digitus report" and not browser.get_log("browser")
    assert browser.find_element("css selector", ".camera h3").text == MARKUP
    assert browser.find_element("css selector", "#keypoints tbody th").text == KEYPOINTS[0]
    assert MARKUP in browser.find_element("css selector", ".slide .id").text
    assert not browser.find_elements("css selector", "[onerror], bdi *")
