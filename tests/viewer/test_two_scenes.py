"""The page's cards, layouts and link with two scenes, in Chromium."""

import numpy as np
import pytest

import splatpack
from splatpack.runtime.report import format_size
from tests.viewer.tabs import Tab, psnr

SCENE = splatpack.demo_scene(1500, 0)
OTHER = SCENE.replace(sh_dc=SCENE.sh_dc + 0.3 * (SCENE.positions[:, :1] > 0))
NAMES = [f"client-site-survey-2024-north-elevation-final-{end}" for end in ("v1.ply", "v2.spk")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("pair") / name for name in NAMES]
    for path, scene in zip(paths, (SCENE, OTHER), strict=True):
        splatpack.write(path, scene)
    return paths


@pytest.fixture(scope="module")
def pair(browser, assets, files):
    with splatpack.view(*files, assets=assets) as viewer:
        tab = Tab(browser, (390, 300)).open(viewer.url)
        yield tab
        tab.page.close()


@pytest.fixture
def tab(pair):
    pair.page.set_viewport_size({"width": 390, "height": 300})
    pair.page.keyboard.press("Escape")
    pair.run("(v.reset(), v.configure({layout: 'split', split: 0.5, mode: 'orbit'}))")
    yield pair.settle()
    assert not pair.faults


def test_each_card_has_its_whole_name_and_its_own_size(tab, files):
    assert tab.page.locator(".bytes").all_inner_texts() == [
        format_size(path.stat().st_size) for path in files
    ]
    fits = (
        "all => all.map(h => h.scrollWidth <= h.clientWidth && h.getBoundingClientRect().right < innerWidth)"
    )
    assert tab.page.locator("h1").all_inner_texts() == NAMES
    assert tab.page.locator("h1").evaluate_all(fits) == [True, True]


def test_the_difference_view_shows_where_they_differ(tab):
    tab.page.click("#difference")
    first, second = (splatpack.Renderer(scene).render(tab.camera()) for scene in (SCENE, OTHER))
    expected, picture = np.minimum(8 * abs(first - second), 1), tab.picture()
    assert psnr(picture, expected) > psnr(0, expected) + 12
    # The page sorts by rounded depths, so two splats may change places: one of them covers 0.1%.
    assert np.mean(picture[expected == 0] > 0.1) < 0.003
    assert tab.page.is_hidden("#divider") and tab.page.is_visible("#legend")


def test_the_toolbar_is_clear_of_the_subject(tab):
    rows = np.flatnonzero((tab.picture() > 0.1).any((1, 2)))
    assert rows[-1] <= tab.page.locator("nav").bounding_box()["y"]


def test_help_scrolls_in_a_low_window(tab):
    tab.page.set_viewport_size({"width": 740, "height": 280})
    tab.page.click("#show-help")
    assert tab.page.locator("#help").bounding_box()["y"] >= 0
    tab.page.locator("#help tr").last.scroll_into_view_if_needed()
    last, toolbar = (tab.page.locator(part).last.bounding_box() for part in ("#help tr", "nav"))
    assert last["y"] + last["height"] <= toolbar["y"] and toolbar["y"] + toolbar["height"] <= 280


@pytest.mark.slow
def test_a_link_restores_layout_mode_and_up(tab, new_tab):
    tab.page.locator("#divider").press("ArrowLeft")
    for button in "#beside", "#fly", "#show-options":
        tab.page.click(button)
    tab.page.select_option("#up", "0,0,1")
    tab.page.wait_for_function("location.hash.includes('up=0,0,1')")
    second = new_tab(size=tab.size).open(tab.page.evaluate("location.href"))
    assert second.run("v.options") == tab.run("v.options") and second.run("v.options.split") == 0.48
    assert second.page.input_value("#up") == "0,0,1"
    assert second.page.locator("[aria-pressed=true]").evaluate_all("all => all.map(b => b.id)") == [
        "fly",
        "beside",
    ]
    assert psnr(second.picture(), tab.picture()) > 40


def test_an_address_may_give_only_eye_and_target(tab):
    changed = "new Promise((done) => { addEventListener('hashchange', done); location.hash = value; })"
    tab.run(changed, "#eye=1,-2,3&target=0,0,0.5")
    pose = tab.pose()
    np.testing.assert_allclose([pose["eye"], pose["target"]], [(1, -2, 3), (0, 0, 0.5)], atol=1e-9)
    assert pose["fov"] == 50 and pose["up"][1] < -0.99
