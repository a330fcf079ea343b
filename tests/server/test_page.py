"""The web page in headless Chromium. Any script error or blocked resource fails a test."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.fakes import TIMEOUT_SECONDS

BROWSER_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
# Requests ignore their abort signal, and an answer that contains SLOW waits for `releaseAnswer`.
DELAY_ANSWERS_SCRIPT = """() => {
  const fetchNow = window.fetch;
  window.fetch = async (url, { signal, ...options }) => {
    const response = await fetchNow(url, options);
    const body = await response.json();
    if (JSON.stringify(body).includes("SLOW")) {
      await new Promise((resolve) => (window.releaseAnswer = resolve));
    }
    return { ok: response.ok, json: async () => body };
  };
}"""

expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


@pytest.fixture(scope="module")
def browser():
    if not (path := next(filter(None, map(shutil.which, BROWSER_NAMES)), None)):
        report = pytest.fail if os.environ.get("JAXFORMER_TEST_REQUIRE_BROWSER") else pytest.skip
        report(f"needs one of {', '.join(BROWSER_NAMES)} on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def open_page(browser):
    pages, problems = [], []

    def record_message(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            problems.append(message.text)

    def open_page(url, **options):
        pages.append(page := browser.new_page(**options))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", record_message)
        page.goto(url)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not problems


def get_box(page, selector):
    return page.locator(selector).bounding_box()


def test_page_works_by_keyboard(server, open_page):
    page = open_page(server.url)
    translation, keyboard = page.locator("#translation"), page.keyboard
    expect(page.locator("#source")).to_be_focused()
    keyboard.type("a <b>dog")
    expect(translation).to_have_text("de:A <B>DOG")
    expect(page.locator("#alternatives li")).to_have_count(3)
    source_box, target_box = get_box(page, "#source"), get_box(page, "#translation")
    assert source_box["y"] == target_box["y"] and source_box["x"] < target_box["x"]

    keyboard.press("Tab")
    keyboard.press("Enter")
    expect(translation).to_have_text("de:A <B>DOG 1")
    for key in ["Tab"] * 4 + ["ArrowRight"]:  # Past two alternatives and Copy.
        keyboard.press(key)
    expect(page.locator(".sentence .hint")).to_have_text("“<B>DOG” attended to “<b>dog” 100%")
    expect(page.locator(".words span").first).to_have_css("--weight", "0")
    expect(page.locator(".words span").last).to_have_css("--weight", "1")
    expect(page.locator(".sentence path")).to_have_count(2)

    keyboard.press("Tab")
    keyboard.type("dog")
    expect(page.locator("#error")).to_contain_text("Glossary line 1 must have the form")
    keyboard.insert_text(" = Hund\na\tein")
    expect(translation).to_have_text("de:ein <B>Hund")
    keyboard.press("Tab")
    with page.expect_file_chooser() as chooser:
        expect(page.locator("#choose-file")).to_be_focused()
        keyboard.press("Enter")
    chooser.value.set_files({"name": "ü.txt", "mimeType": "text/plain", "buffer": b"my dog\n"})
    expect(page.locator("#download")).to_be_visible()
    keyboard.press("Tab")
    with page.expect_download() as download:
        keyboard.press("Enter")
    assert download.value.suggested_filename == "ü.de.txt"
    assert download.value.path().read_text() == "MY Hund\n"


def test_page_selects_swaps_and_detects_languages(server, open_page):
    page = open_page(server.url)
    translation = page.locator("#translation")
    page.fill("#source", "The dog runs.")
    page.select_option("#target-language", label="French")
    expect(translation).to_have_text("fr:THE DOG RUNS.")
    expect(page.locator("#swap")).to_be_disabled()
    page.select_option("#source-language", "auto")
    expect(page.locator("#detected")).to_have_text("Detected: English")
    page.select_option("#source-language", "de")
    expect(page.locator("#target-language option")).to_have_text(["English"])
    expect(translation).to_have_text("eng:THE DOG RUNS.")
    page.click("#swap")
    expect(translation).to_have_text("de:ENG:THE DOG RUNS.")


def test_page_ignores_a_slow_answer(server, open_page):
    page = open_page(server.url)
    expect(page.locator("#character-count")).to_have_text("0 / 20,000")
    page.evaluate(DELAY_ANSWERS_SCRIPT)
    for slow_text, text, expected in (("slow", "new", "de:NEW"), ("REJECT SLOW", "", "")):
        page.evaluate("window.releaseAnswer = null")
        page.fill("#source", slow_text)
        page.wait_for_function("() => Boolean(window.releaseAnswer)")
        page.fill("#source", text)
        expect(page.locator("#translation")).to_have_text(expected)
        page.evaluate("async () => { releaseAnswer(); await new Promise((f) => setTimeout(f)); }")
        assert page.text_content("#translation") == expected and not page.text_content("#error")


def test_page_shows_errors_in_words(start_server, open_page):
    server = start_server(api_key="secret", max_characters=5, max_file_bytes=10**6)
    page = open_page(server.url)
    error = page.locator("#error")
    page.fill("#source", "abcdef")
    expect(error).to_contain_text("needs an API key")
    page.fill("#api-key", "secret")
    expect(error).to_have_text("The text has 6 characters, over the limit of 5.")
    for name, size, expected in (
        ("<i>a.pdf", 1, "<i>a.pdf does not have a supported extension"),
        ("a.txt", 10**6 + 1, "a.txt is over the limit of 1 MB."),
    ):
        page.set_input_files("#file", {"name": name, "mimeType": "", "buffer": b"a" * size})
        expect(page.locator("#file-error")).to_contain_text(expected)
    page.context.set_offline(True)
    page.fill("#source", "a")
    expect(error).to_contain_text("The server cannot be reached.")
    page.context.set_offline(False)
    page.click("#retry")
    expect(page.locator("#translation")).to_have_text("de:A")
    expect(error).to_be_empty()


def test_page_fits_a_phone_in_dark_mode(server, open_page):
    page = open_page(server.url, viewport={"width": 320, "height": 640}, color_scheme="dark")
    page.fill("#source", f"{'x' * 80} and many more words than one line holds")
    expect(page.locator(".sentence.wrapped")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert get_box(page, "#translation")["y"] > get_box(page, "#source")["y"]
    style = page.evaluate("({ ...getComputedStyle(document.body) })")
    background, text = (int(style[x][4:].split(",")[0]) for x in ("backgroundColor", "color"))
    assert background < 50 and text > 200


def test_docs_page_lists_the_routes(server, open_page):
    page = open_page(f"{server.url}/docs")
    page.locator("[data-path='/translate']").click()
    expect(page.locator(".opblock-body")).to_contain_text("translatedText")
