"""The web page in Chromium, on a server that needs a token. CHROMIUM names the browser if it isn't on PATH."""

import json
import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.integration.api.servers import TOKEN, run_server
from tests.support.image_factory import QUICK_RECIPE, create_photo, edit_image, encode_jpeg, write_photos

HTML_INJECTION = "<img src=x onerror=alert(1)>"
CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
LARGE_PHOTO = create_photo(20, (640, 480))
DISPATCH_FILE_EVENT_SCRIPT = """([type, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "sent.jpg"));
    const Event = type === "paste" ? ClipboardEvent : DragEvent;
    document.body.dispatchEvent(new Event(type, { clipboardData: data, dataTransfer: data, bubbles: true }));
}"""

expect.set_options(timeout=90_000)  # Only prevents a broken test from hanging.


@pytest.fixture(scope="module")
def browser():
    candidates = [os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"]
    program = next(filter(None, (shutil.which(name) for name in candidates if name)), None)
    if not program:
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test("Chromium is not on PATH. Install it, or set CHROMIUM to its path.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=CHROMIUM_ARGUMENTS)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The directory that `server` is given as --root."""
    return tmp_path_factory.mktemp("page")


@pytest.fixture(scope="module")
def server(browser, client, home, root):
    directory = write_photos(root / "photos", range(6))[0].parent
    (directory / "large.jpg").write_bytes(encode_jpeg(LARGE_PHOTO))
    (directory / "small.jpg").write_bytes(encode_jpeg(LARGE_PHOTO.resize((400, 300))))
    (directory / f"{HTML_INJECTION}.jpg").write_bytes(encode_jpeg(create_photo(21)))
    (directory / f"broken {HTML_INJECTION}.jpg").write_text("not an image")
    client.collection("page").index(directory, recipe=QUICK_RECIPE)
    client.collection("added").index(write_photos(root / "added", [30, 31])[0].parent, recipe=QUICK_RECIPE)
    with run_server("--root", root, home=home, token=TOKEN) as server:
        yield server


@pytest.fixture
def anonymous_page(browser, server):
    """A tab without the token. A script error, a CSP violation or a request to another origin fails the test."""
    context = browser.new_context(base_url=server.url, permissions=["clipboard-read", "clipboard-write"])
    context.set_default_timeout(90_000)
    page, errors = context.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    page.on("request", lambda request: server.url in request.url or errors.append(request.url))
    yield page
    context.close()
    assert errors == []


@pytest.fixture
def page(anonymous_page):
    """A tab with the token, which lists the nine images of the collection `page`."""
    anonymous_page.add_init_script(f"sessionStorage.setItem('lookalike token', {json.dumps(TOKEN)})")
    anonymous_page.goto("/#collection=page")
    expect(locate_result_names(anonymous_page)).to_have_count(9)
    return anonymous_page


def locate_result_names(page):
    return page.locator("#results .name")


def pick_query_file(page, data, name="query.jpg"):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Search by an image").click()
    chooser.value.set_files({"name": name, "mimeType": "image/jpeg", "buffer": data})


def test_token_prompt_appears_once_and_thumbnails_load(anonymous_page):
    anonymous_page.goto("/#collection=page")
    for token in ("wrong", TOKEN):
        anonymous_page.get_by_label("Token", exact=True).fill(token)
        anonymous_page.keyboard.press("Enter")
        expect(anonymous_page.get_by_text("That is not the token.")).to_be_visible(visible=token != TOKEN)
    anonymous_page.reload()
    expect(anonymous_page.locator("#results img.loaded")).to_have_count(9)
    expect(locate_result_names(anonymous_page).filter(has_text=HTML_INJECTION)).to_have_count(1)


def test_query_file_can_be_picked_pasted_or_dropped(page):
    pick_query_file(page, encode_jpeg(edit_image(create_photo(3))))
    expect(locate_result_names(page).first).to_have_text("0003.jpg")
    for seed, event in ((4, "paste"), (5, "drop")):
        page.evaluate(DISPATCH_FILE_EVENT_SCRIPT, [event, list(encode_jpeg(edit_image(create_photo(seed))))])
        expect(locate_result_names(page).first).to_have_text(f"000{seed}.jpg")
    page.go_back()
    expect(locate_result_names(page).first).to_have_text("0004.jpg")


def test_sql_panel_truncates_vector_of_uploaded_query(page):
    pick_query_file(page, encode_jpeg(edit_image(create_photo(3))))
    page.get_by_role("button", name="SQL").click()
    expect(page.locator("#sql .vector").first).to_have_text(re.compile(r"^[-\d.e, ]+$"))


def test_dragged_crop_is_searched_and_verified(page):
    locate_result_names(page).filter(has_text="large.jpg").click()
    cropper_box = page.locator(".cropper").bounding_box()
    page.mouse.move(cropper_box["x"] + cropper_box["width"] / 4, cropper_box["y"] + cropper_box["height"] / 4)
    page.mouse.down()
    page.mouse.move(cropper_box["x"] + cropper_box["width"] + 30, cropper_box["y"] + cropper_box["height"] + 30)
    page.mouse.up()
    crop = [int(number) for number in page.locator("[name=crop]").input_value().split(",")]
    assert crop == pytest.approx([160, 120, 480, 360], abs=4)
    page.get_by_label("Verify").check()
    box = page.locator("#results .tile", has_text="large.jpg").locator(".box")
    assert [int(box.get_attribute(name)) for name in ("x", "y", "width", "height")] == pytest.approx(crop, abs=15)
    expect(page.locator("#results .tile", has_text="large.jpg")).to_contain_text("Confirmed")
    expect(page.locator("#results .tile", has_text="Rejected").first).to_be_visible()


def test_keyboard_selects_result_and_edits_examples(page):
    page.locator("#results a").first.focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(locate_result_names(page).first).to_have_text("0001.jpg")
    page.get_by_label("Add 0004.jpg to the query").press("Enter")
    expect(page.locator("#examples img.loaded")).to_have_count(2)
    page.get_by_label("Remove example 1").press("Enter")
    expect(locate_result_names(page).first).to_have_text("0004.jpg")
    expect(page.get_by_role("button", name="Pick another")).to_be_focused()
    page.get_by_role("button", name="Clear").press("Enter")
    expect(page.get_by_role("button", name="Search by an image")).to_be_focused()


def test_more_button_is_hidden_during_search(page):
    def return_full_page(route):
        route.fulfill(json={"results": route.fetch().json()["results"][:1] * 30})  # PAGE_SIZE in search.js.

    page.route("**/search", return_full_page, times=1)
    locate_result_names(page).first.click()
    more_button = page.get_by_role("button", name="Show more")
    expect(more_button).to_be_visible()
    page.route("**/search", lambda route: None)  # Never responds.
    page.get_by_label("Expand").check()
    expect(page.locator("#results-status")).to_have_text("Searching…")
    assert more_button.is_hidden()
    page.unroute_all(behavior="ignoreErrors")


def test_filters_apply_to_results_and_sql(page, client):
    locate_result_names(page).first.click()
    page.get_by_text("Filters and more").click()
    page.get_by_label("Smallest width").fill("400")
    page.keyboard.press("Enter")
    expect(locate_result_names(page)).to_have_count(2)
    page.get_by_role("button", name="SQL").click()
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    rows = client.sql(page.evaluate("navigator.clipboard.readText()"))
    assert [row["path"].rpartition("/")[2] for row in rows] == locate_result_names(page).all_inner_texts()
    page.get_by_label("Path contains").fill("nowhere")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No image passes these filters")).to_be_visible()
    page.get_by_role("button", name="Reset").click()
    expect(locate_result_names(page)).to_have_count(9)


def test_notes_of_searches_and_listings_are_displayed(page):
    def add_note(route):
        route.fulfill(json=route.fetch().json() | {"notes": [HTML_INJECTION]})

    notes = page.locator("#results-notes p")
    page.route("**/search", add_note, times=1)
    locate_result_names(page).first.click()
    expect(notes).to_have_text([HTML_INJECTION])
    page.get_by_label("Expand").check()
    expect(notes).to_have_count(0)
    page.route("**/images?*", lambda route: route.fulfill(json=[], headers={"Lookalike-Notes": '["Listing note."]'}))
    page.get_by_role("button", name="Clear").click()
    expect(notes).to_have_text(["Listing note."])


def test_duplicates_view_displays_groups_and_incomplete_scans(page):
    page.get_by_role("link", name="Duplicates").click()
    page.get_by_role("button", name="Find duplicates").click()
    expect(page.locator("#groups .name")).to_have_text(["large.jpg", "small.jpg"])
    expect(page.locator("#groups .tile").first).to_contain_text("Best copy")
    expect(page.locator("#groups .reason")).to_contain_text("more detail")
    page.locator("#against").select_option("added")
    page.get_by_role("button", name="Find duplicates").click()
    expect(page.locator("#duplicates-status")).to_contain_text("0 groups")
    expect(page.locator("#duplicates-notice")).to_contain_text("The check is incomplete")  # One file is broken.
    expect(page.locator("#duplicates-notice")).not_to_contain_text("No duplicates")


def test_jobs_view_submits_jobs_and_displays_progress(page, root):
    page.get_by_role("link", name="Jobs").click()
    expect(page.locator("#failures")).to_contain_text(f"broken {HTML_INJECTION}.jpg")
    page.get_by_label("To the collection").fill("added")
    page.locator("#uploads").set_input_files(write_photos(root / "uploads", [32, 33, 34]))
    expect(page.locator(".job", has_text="upload").filter(has_text="added")).to_contain_text("3 indexed")
    page.get_by_label("Or a directory on the server").fill(str(root.parent))
    page.keyboard.press("Enter")
    expect(page.locator("#add-status")).to_contain_text("not under a root")
    page.get_by_role("link", name="Search").click()
    expect(locate_result_names(page)).to_have_count(5)


def test_running_job_keeps_text_selection_and_displays_cancel_error(page):
    job = page.request.get("/jobs", headers={"Authorization": f"Bearer {TOKEN}"}).json()[0]
    job |= {"state": "running", "summary": None, "waiting": "No worker is running."}
    page.route("**/jobs", lambda route: route.fulfill(json=[job]))
    page.route("**/cancel", lambda route: route.fulfill(status=503, json={"detail": HTML_INJECTION}))
    page.get_by_role("link", name="Jobs").click()
    page.get_by_role("button", name=f"Cancel job {job['id']}").click()
    expect(page.locator(".job").get_by_role("alert")).to_have_text(f"Can't cancel the job. {HTML_INJECTION}")
    page.get_by_text(job["waiting"]).select_text()
    for _ in range(2):  # The second poll begins after the first response has been rendered.
        page.wait_for_event("request", lambda request: request.url.endswith("/jobs"))
    assert page.evaluate("getSelection().toString()") == job["waiting"]


def test_errors_and_empty_server_display_messages(page):
    pick_query_file(page, b"not an image", f"{HTML_INJECTION}.jpg")
    expect(page.locator("#results-notice")).to_contain_text("Can't read the query")
    page.route("**/collections", lambda route: route.fulfill(json=[]))
    page.reload()
    expect(page.get_by_text("There are no images yet")).to_be_visible()
    page.route("**/limits", lambda route: route.abort())
    page.reload()
    expect(page.locator("#outage")).to_contain_text("The server doesn't answer")


def test_views_fit_phone_width_and_support_dark_mode(page):
    background_script = "getComputedStyle(document.body).backgroundColor"
    light_background = page.evaluate(background_script)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background_script) != light_background
    page.set_viewport_size({"width": 340, "height": 700})
    locate_result_names(page).first.click()
    selectors_by_view = {"Search": ".cropper", "Duplicates": "#against", "Jobs": "#failures li", "API": "article"}
    for view, selector in selectors_by_view.items():
        page.get_by_role("link", name=view).click()
        expect(page.locator(selector).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, view
