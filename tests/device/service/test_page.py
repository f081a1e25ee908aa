"""The page in headless Chromium. To renew the README's picture:

EDGE_CL_SCREENSHOT=docs/images/page.png pytest tests/device/service/test_page.py -k new_user
"""

import io
import os
import re
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

from edge_cl.device.service.sources import parse_source
from tests.device.service.fruit import fruit
from tests.device.service.helpers import (
    best,
    encoded,
    eventually,
    needs,
    photo,
    post,
    served,
    settle,
    teach,
    write_video,
)
from tests.pictures import pictures

playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
expect = playwright.expect
expect.set_options(timeout=40_000)
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=needs("chromium"))


@pytest.fixture
def visit(browser, serve_extra):
    """A function that opens the page. A script error, or a request to elsewhere, fails the test."""
    faults, contexts = [], []

    def open_page(client, path="/", **device):
        contexts.append(
            browser.new_context(**device or {"viewport": {"width": 1180, "height": 800}})
        )
        page, local = contexts[-1].new_page(), (str(client.base_url), "data:", "blob:")
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith(local) or faults.append(r.url))
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.goto(str(client.base_url.join(path)))
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def name_it(page, name):
    page.get_by_label("New class").fill(name)
    press(page, "Teach")
    expect(page.get_by_role("button", name=f"Teach {name}", exact=True)).to_be_visible()


def classes(client):
    return client.get("/api/status").json()["classes"]


def upload(name, content):
    return {"name": name, "mimeType": "image/png", "buffer": content}


_FREEZE_ON = """async (colour) => {
  const [view, freeze] = ["view", "freeze"].map((id) => document.getElementById(id));
  const canvas = document.createElement("canvas").getContext("2d");
  for (const until = Date.now() + 60000; Date.now() < until; ) {
    if (view.complete && view.naturalWidth) {
      canvas.drawImage(view, 0, 0, 9, 9);
      const found = canvas.getImageData(4, 5, 1, 1).data;
      if (colour.every((value, i) => Math.abs(value - found[i]) < 50)) return freeze.click();
    }
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
  throw new Error("it never came into view");
}"""


def freeze_on(page, name):
    """As a user does: watch the video, and press Freeze when the fruit is there."""
    page.evaluate(_FREEZE_ON, fruit(name, 0).getpixel((240, 176)))


def test_a_new_user_teaches_three_things_restarts_and_exports(visit, tmp_path, head_bundle):
    names, state = ["apple", "lemon", "plum"], tmp_path / "state"
    frames = [fruit(name, 10 * turn + n) for turn, name in enumerate(names) for n in range(7)]
    video = write_video(tmp_path / "fruit.mkv", frames, fps=5)
    with served(state, "--model", head_bundle, "--source", video) as client:
        page = visit(client)
        expect(page.locator("#label")).to_have_text("Nothing taught yet")
        for name in names:
            freeze_on(page, name)
            name_it(page, name)
            press(page, "Go live")
        for name in names:
            expect(page.locator("#label")).to_have_text(name)
        assert classes(client) == dict.fromkeys(names, 1)
        page.close()

    with served(state, "--source", video) as client:
        assert [best(client, encoded(fruit(name, 99))) for name in names] == names
        page = visit(client)
        expect(page.locator("#label")).to_have_text("lemon")
        expect(page.locator(".class").first).to_contain_text("Needs more")
        with page.expect_download() as download:
            press(page, "Export")
        with zipfile.ZipFile(download.value.path()) as archive:
            assert archive.read("labels.txt").decode().split() == names
            assert archive.read("model.tflite")[4:8] == b"TFL3"
        if target := os.environ.get("EDGE_CL_SCREENSHOT"):
            portray(page, client, target)


def portray(page, client, target):
    for seed in range(100, 114):
        for name in ("apple", "lemon", "plum")[: 3 if seed < 105 else 2]:
            post(client, name, encoded(fruit(name, seed)))
        settle(client) if seed % 3 == 0 else None
    settle(client)
    for frame in client.get("/api/review").json():
        client.delete(f"/api/review/{frame['id']}")
    for name in ("lime", "orange"):
        best(client, encoded(fruit(name, 1)))
    page.reload()
    freeze_on(page, "apple")
    page.wait_for_timeout(2000)
    picture = Image.open(io.BytesIO(page.screenshot(full_page=True))).convert("RGB")
    picture.save(target, optimize=True)


def test_photos_review_and_repairs_on_a_phone(serve, visit):
    client, odd = serve(token="secret"), '<img src=x onerror="boom()"> & é/' + "long " * 20 + "name"
    page = visit(client, **PHONE)
    client.headers["Authorization"] = "Bearer secret"
    for token in ("wrong", "secret"):
        page.get_by_label("Token").fill(token)
        press(page, "Unlock")
    expect(page.locator("#activity")).to_have_text("Ready")

    reds = [upload(f"{seed}.png", photo("red", seed)) for seed in range(5)]
    page.locator("#photos").set_input_files([*reds, upload("broken.png", b"?")])
    expect(page.locator("#teach-hint")).to_contain_text("all 6 photos")
    name_it(page, odd)
    expect(page.locator("#toast")).to_contain_text("Left out 1 of 6 photos. broken.png")
    teach(client, "blue")
    assert classes(client) == {odd: 5, "blue": 6}

    best(client, photo("green"))
    page.get_by_role("img", name="A frame to review").click()
    page.get_by_label("Another class").fill("green")
    press(page, "Add")
    eventually(lambda: "green" in classes(client))
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]

    press(page, f"Edit {odd}")
    page.get_by_label("Name", exact=True).fill("blue")
    press(page, "Rename")
    expect(page.locator("dialog .error")).to_contain_text("already")
    page.get_by_label("Name", exact=True).fill("red")
    press(page, "Rename")
    press(page, "Edit red")
    for action, left in (("green", 4), ("Delete this example", 3)):
        page.locator(".tile").first.click()
        press(page, action)
        expect(page.locator(".tile")).to_have_count(left)
    assert page.locator(".tile img").first.evaluate("image => image.naturalWidth") == 16
    press(page, "Delete class")
    press(page, "Delete it")
    expect(page.locator(".class")).to_have_count(2)
    assert classes(client) == {"blue": 6, "green": 2}

    expect(page.locator("#chart polyline.accuracy")).to_have_count(1)
    press(page, "Roll back")
    press(page, "Back to the weights before these")
    expect(page.locator("#chart line.undone")).to_have_count(1)


def test_holding_teaches_many_and_undo_takes_them_back(serve, visit, tmp_path):
    frames = [fruit("lime", seed, (80, 48)) for seed in range(60)]
    client = serve(parse_source(str(write_video(tmp_path / "lime.mkv", frames)), 10), fps=10)
    teach(client, "green", count=1)
    page = visit(client)
    expect(page.locator("#view")).to_be_visible()
    page.get_by_role("button", name="Teach green").hover()
    page.mouse.down()
    eventually(lambda: classes(client)["green"] > 3)
    page.mouse.up()
    page.wait_for_timeout(600)
    press(page, "Undo")
    expect(page.locator("#toast")).to_contain_text("Undone: taught")
    assert classes(client) == {"green": 1}
    press(page, "Freeze")
    page.evaluate("""() => [1, 2].forEach(() => document.querySelector(".choice").click())""")
    eventually(lambda: classes(client) == {"green": 2})
    page.wait_for_timeout(300)  # for the second answer, that the picture is known
    press(page, "Undo")
    eventually(lambda: classes(client) == {"green": 1})
    page.keyboard.press("1")
    eventually(lambda: classes(client) == {"green": 2})


def test_double_taps_act_once_and_the_dialog_undoes_redoes_and_erases(serve, visit):
    client = serve()
    teach(client, "red", "blue", count=1)
    page = visit(client, **PHONE)

    def twice(name, where=page):
        where.get_by_role("button", name=name, exact=True).last.dblclick()

    def kinds():
        return [action["kind"] for action in client.get("/api/actions").json()]

    page.locator("#photos").set_input_files(
        [upload(f"{n}.png", photo("blue", n)) for n in (1, 2, 3)]
    )
    expect(page.locator("#teach-hint")).to_contain_text("all 3 photos")
    twice("Teach red")
    expect(page.locator("#toast")).to_contain_text("Taught 3 pictures")
    twice("Undo")
    expect(page.locator("#toast")).to_have_text("Undone: taught 3 examples as 'red'.")
    assert kinds() == ["undo", "teach", "teach", "teach"]

    for summary, name, expected in (
        ("undid action 3", "Redo", {"red": 4, "blue": 1}),
        ("1 example as 'blue'", "Undo from here", {"red": 1}),
    ):
        twice("Undo…")
        twice(name, page.locator("li", has_text=summary))
        expect(page.locator("dialog")).to_have_count(0)
        assert classes(client) == expected
    assert kinds().count("undo") == 3

    press(page, "Undo…")
    expect(page.locator("dialog s")).to_have_count(4)
    assert page.locator("dialog").evaluate("box => box.scrollWidth <= box.clientWidth")
    press(page, "Erase 4 deleted examples…")
    press(page, "Erase for good")
    expect(page.locator("#toast")).to_have_text("Erased 4 examples.")
    press(page, "Undo…")
    press(page, "Redo")
    expect(page.locator("dialog .error")).to_contain_text("gone for good")


def test_unsure_is_told_from_unknown_and_each_fine_tuning_is_explained(serve, visit):
    client = serve()
    for number, image in enumerate(pictures("red", 16)):  # two names for the same thing
        post(client, ("cherry", "tomato")[number % 2], encoded(image))
    teach(client, "blue")
    photos = [photo("red", seed) for seed in range(1, 20)]
    torn = next(p for p in photos if client.post("/api/predict", content=p).json()["unsure"])
    page = visit(client, **PHONE)
    either = re.compile(r"^Not sure: (cherry or tomato|tomato or cherry)\?$")
    for content, text in (
        (torn, either),
        (photo("green"), "Something new?"),
        (photo("blue"), "blue"),
    ):
        page.locator("#photos").set_input_files([upload("a.png", content)])
        expect(page.locator("#label")).to_have_text(text)
    expect(page.locator("figcaption").first).to_have_text(either)
    page.locator("#photos").set_input_files([upload("a.png", torn)])
    expect(page.locator("#label")).to_have_text(either)
    confidence = client.post("/api/predict", content=torn).json()["confidence"]
    assert page.locator(".choice.top .score").inner_text() == f"{confidence:.0%}"

    for after, kept in ((0.9, True), (0.803, False)):
        report = {"examples": 160, "held_out": 40, "before": 0.8, "after": after, "kept": kept}
        client.service.live.background.run(lambda w: w.note("fine-tuned", **report))  # noqa: B023
    expect(page.locator("#outcomes li")).to_have_text(
        [
            re.compile(r"^Dropped.*no clear gain: 80\.3% right on 40 .* against 80\.0% before"),
            re.compile(r"^Kept.*Trained on 160 pictures. It went from 80% to 90% right on 40 "),
        ]
    )


def test_the_docs_need_no_internet(serve, visit):
    page = visit(serve(), "/docs")
    expect(page.locator("article", has_text="Teach an image")).to_contain_text("?label=NAME")


def test_another_site_cannot_teach_through_the_browser(serve, browser, stack):
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    client, site = serve(), stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Blank))
    threading.Thread(target=site.serve_forever, args=[0.02], daemon=True).start()
    stack.callback(site.shutdown)
    page = stack.enter_context(browser.new_context()).new_page()
    send = """([url, bytes]) =>
        fetch(url, {method: "POST", mode: "no-cors", body: new Uint8Array(bytes)}).then(() => 0, () => 0)"""
    for origin, expected in (
        (f"http://127.0.0.1:{site.server_port}", {}),
        (client.base_url, {"x": 1}),
    ):
        page.goto(str(origin))
        page.evaluate(
            send, [str(client.base_url.join("/api/examples?label=x")), list(photo("red"))]
        )
        assert classes(client) == expected
