"""The search page, in Chromium."""

import base64
import re
import shutil

import av
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from scenefind.schemas.assets import Asset
from tests.sample_media import get_sample_name, load_sample_photo
from tests.server.api_client import encode_jpeg

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"])


@pytest.fixture
def page(browser, server):
    """A browser page. The test fails on a script error, a CSP violation or a request to another origin."""
    violations = []

    def check_request(request):
        if server.url not in request.url and not request.url.startswith("data:"):
            violations.append(request)

    def check_console_message(message):
        if "Content Security" in message.text:
            violations.append(message.text)

    with browser.new_context(viewport={"width": 1200, "height": 800}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: violations.append(error))
        page.on("request", check_request)
        page.on("console", check_console_message)
        yield page
        assert violations == []


@pytest.fixture
def open_search(page, server):
    """A function that navigates `page` to a query string, with a valid key."""
    return lambda query: page.goto(f"{server.url}/?{query}#key={server.state.credentials.session_token}")


def expect_first_hit(page, name):
    expect(page.locator(".hit img").first).to_have_attribute("alt", name)


def expect_playback_from(page, start):
    page.locator(".open").first.click()
    expect(page.locator("video")).to_have_js_property("paused", False)
    expect(page.locator("video")).to_have_js_property("videoWidth", 320)
    assert start <= page.locator("video").evaluate("video => video.currentTime") < start + 8


def test_sign_in_rejects_wrong_key_and_persists_session(page, server):
    page.goto(server.url)
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That key is not right.")
    assert page.locator(".hit").count() == 0
    page.get_by_label("API key").fill(server.state.credentials.api_key)
    page.keyboard.press("Enter")
    expect(page.locator(".hit")).to_have_count(12)
    page.reload()
    expect(page.locator("#count")).to_have_text("11 photos and 1 video in samples")


def test_keyboard_controls_search_viewer_and_history(page, open_search):
    open_search("kind=photo")
    expect(page.locator(".hit")).to_have_count(11)
    page.keyboard.type("a cup and a spoon")
    expect(page.locator("#chips .chip")).to_have_text(["a cup", "a spoon"])
    expect_first_hit(page, get_sample_name("coffee"))
    assert page.url.endswith("/?kind=photo&q=a+cup+and+a+spoon")
    get_colors_script = "nodes => nodes.map(node => node.style.getPropertyValue('--hue'))"
    chip_colors = page.locator("#chips .chip").evaluate_all(get_colors_script)
    assert page.locator(".hit").first.locator(".box").evaluate_all(get_colors_script) == chip_colors
    assert len(set(chip_colors)) == 2
    expect(page.locator(".hit img").first).to_have_js_property("naturalWidth", 384)

    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#facts")).to_contain_text("600 × 400")  # noqa: RUF001
    page.keyboard.press("Escape")
    expect(page.locator(".open").first).to_be_focused()
    page.keyboard.press("Enter")
    page.locator("#like").press("Enter")
    expect(page.locator(".example")).to_be_visible()
    assert "like=" in page.url
    page.go_back()
    expect(page.locator("#q")).to_have_value("a cup and a spoon")


def test_narrow_viewport_supports_empty_state_filters_and_image_drop(page, open_search):
    page.set_viewport_size({"width": 360, "height": 720})
    open_search("q=a+giraffe")
    expect(page.locator("#notice h2")).to_have_text("Nothing matches")
    page.get_by_text("Show the nearest anyway").click()
    expect(page.locator("#count")).to_contain_text("The nearest")
    page.locator("#toggle").click()
    page.locator("[name=kind]").select_option("photo")
    expect(page.locator(".hit")).to_have_count(11)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    drop_file_script = """data => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(atob(data), character => character.charCodeAt(0))], "a.jpg"));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(drop_file_script, base64.b64encode(encode_jpeg(load_sample_photo("motorcycle_left"))).decode())
    expect_first_hit(page, get_sample_name("motorcycle_left"))
    page.get_by_label("Taken from").fill("June")
    page.keyboard.press("Tab")
    expect(page.locator("#notice p")).to_contain_text("not a date")


def test_viewer_opens_original_and_closes_on_backdrop_click(page, open_search):
    open_search("q=a+cup&kind=photo")
    page.locator(".open").first.click()
    with page.expect_popup(timeout=20_000) as popup:
        page.get_by_role("link", name="Original").click()
    expect(popup.value).to_have_url(re.compile(r"/v1/media/\w+/file"))
    expect(popup.value.locator("img")).to_have_js_property("naturalWidth", 600)
    expect(page.locator("#viewer")).to_be_visible()
    page.mouse.click(1, 1)
    expect(page.locator("#viewer")).to_be_hidden()


def test_viewer_plays_video_from_hit_start(page, open_search, api):
    start = api.search(q="a rocket", kind="video", all="true")["hits"][0]["start"]
    open_search("q=a+rocket&kind=video&all=true")
    expect_playback_from(page, start)
    assert start >= 9 and "/file" in page.locator("video").get_attribute("src")


def test_page_transcodes_avi_escapes_file_name_and_shows_progress(page, open_search, api, create_library, tmp_path):
    name = "<img src=x onerror=alert(1)>.avi"
    with av.open(str(tmp_path / name), "w") as container:
        video = container.add_stream("mpeg4", 5, width=320, height=240)
        audio = container.add_stream("mp2", 44100)
        for scene in ["coffee"] * 15 + ["rocket"] * 15:
            container.mux(video.encode(av.VideoFrame.from_image(load_sample_photo(scene).resize((320, 240)))))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 2 * 6 * 44100), np.int16), "s16", "stereo")
        silence.rate = 44100
        silence.pts = 0
        container.mux([*audio.encode(silence), *audio.encode(), *video.encode()])
    library = create_library()
    library.index(tmp_path)
    library.store.assets.save_assets([Asset("pending", str(tmp_path / "pending.jpg"))])

    open_search(f"library={library.name}&q=a+rocket&all=true")
    expect(page.locator("#indexing")).to_contain_text("1 of 2 files indexed")
    expect_playback_from(page, 0)
    expect(page.locator("#name")).to_have_text(name)
    expect(page.locator("video")).to_have_attribute("src", re.compile(r"/clip\?.*start=3"))
    (tmp_path / "clip.mp4").write_bytes(api.get(page.locator("video").get_attribute("src")).content)
    with av.open(str(tmp_path / "clip.mp4")) as clip:
        assert sum(frame.samples for frame in clip.decode(audio=0)) / 48_000 == pytest.approx(3, abs=0.5)
