"""A real browser on the playground: Chromium, or with PLAYGROUND_BROWSER=firefox the installed Firefox."""

import csv
import io
import json
import os
import re
import shutil
from contextlib import ExitStack, contextmanager

from playwright.sync_api import expect, sync_playwright

IS_FIREFOX = os.environ.get("PLAYGROUND_BROWSER") == "firefox"
# The first is Chromium without its own toolbars, which the others draw even when they are headless.
CHROMIUMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
PROGRAMS = ("firefox", "firefox-esr") if IS_FIREFOX else CHROMIUMS
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 375, "height": 740}, "has_touch": True, "is_mobile": not IS_FIREFOX}
PATIENCE_MS = int(os.environ.get("PLAYGROUND_PATIENCE_MS", 90_000))
SEEDED = "{ let state = 1; Math.random = () => (state = (state * 48271) % 2147483647) / 2147483647; }"
# Firefox's driver does not pass on the bodies of requests.
NOTING = """{
    const send = fetch;
    window.sent = {};
    window.fetch = (path, options) => ((sent[String(path).split("/").at(-1)] = options?.body), send(path, options));
}"""
SCRATCH = """() => {
    const scratch = Object.assign(document.createElement("textarea"), { id: "scratch" });
    Object.assign(scratch.style, { position: "fixed", top: "200px" });
    document.body.append(scratch);
    scratch.focus();
}"""

expect.set_options(timeout=PATIENCE_MS)


def program():
    return next((name for name in PROGRAMS if shutil.which(name)), PROGRAMS[0])


@contextmanager
def launched(path=None):
    path = path or shutil.which(program())
    with sync_playwright() as playwright:
        if IS_FIREFOX:  # This channel speaks WebDriver BiDi, so it needs no build of Playwright's own.
            browser = playwright.firefox.launch(channel="moz-firefox", executable_path=path)
        else:
            browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        try:
            yield browser
        finally:
            browser.close()


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


class Tab:
    """A page that notes its faults, its requests, and whatever it tries to fetch from elsewhere."""

    def __init__(self, context, url):
        self.url, self.page, self.faults, self.requests = url, context.new_page(), [], []
        self.page.set_default_timeout(PATIENCE_MS)
        self.page.on("pageerror", lambda error: self.faults.append(f"{error.message}\n{error.stack}"))
        self.page.on("console", self._logged)
        self.page.on("request", self._requested)

    def open(self, model, exact=False):
        """Exact answers take most of a test's time, so they are switched off unless it needs them."""
        self.page.goto(f"{self.url}/#/models/{model}")
        expect(self.page.get_by_role("heading", level=1)).to_contain_text(model)
        if not exact:
            self.page.locator(".exactly input:checked").evaluate_all("(all) => all.forEach((box) => box.click())")
        return self.answered()

    def reset(self):
        """As after a reload, which would take longer than most tests do."""
        self.page.bring_to_front()  # In Firefox, a tab behind another does not follow the focus.
        self.page.mouse.up()
        self.page.goto(f"{self.url}/#/key")
        self.page.locator(".key-form").wait_for()
        self.page.evaluate(f"async () => {{ (await import('./playground/main.js')).sessions.clear(); {SEEDED} }}")

    def settle(self):
        """Waits until every answer is on the page."""
        self.page.locator(".model-page[aria-busy=false]").wait_for()
        return self.page

    def answered(self):
        """Waits for all but the slow answers, which come only after a pause."""
        self.page.locator(".model-page:not(.asking)").wait_for()
        return self.page

    def last(self, route):
        """The body of the newest request to this route."""
        return json.loads(self.page.evaluate("(route) => sent[route]", route))

    def tokens(self, name):
        """What the page last said of this variable, once that is answered."""
        self.answered()
        return [token for token in self.last("sample")["context"] if token["var"] == name]

    def click(self, name, within=None):
        (self.card(within) if within else self.page).get_by_role("button", name=name, exact=True).click()
        self.answered()

    def card(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def figures(self, latent, kind="estimate"):
        """The median and the 90% interval, as they are printed."""
        self.settle() if kind == "exactly" else self.answered()
        text = self.card(latent).locator(f".{kind}").text_content().replace("\N{MINUS SIGN}", "-").replace(",", "")
        return [float(number) for number in re.findall(r"-?\d[\d.]*(?:e-?\d+)?", text.replace("90%", ""))]

    def drag(self, locator, right, down=0, drop=True):
        locator.evaluate("(element) => element.scrollIntoView({ block: 'center' })")
        x, y = centre(locator)
        self.page.mouse.move(x, y)
        self.page.mouse.down()
        self.page.mouse.move(x + right, y + down, steps=2)
        if drop:
            self.page.mouse.up()
        self.answered()

    def type(self, label, text, then="Enter"):
        self.page.get_by_label(label, exact=True).fill(text)
        if then:
            self.page.keyboard.press(then)

    def paste(self, text, into=None):
        """By the keyboard, through the real clipboard."""
        with self._scratch() as scratch:
            scratch.fill(text)
            self.page.keyboard.press("Control+a")
            self.page.keyboard.press("Control+c")
        if into:
            into.focus()
        self.page.keyboard.press("Control+v")

    def copied(self, button):
        """What pressing this button puts on the real clipboard."""
        toast = self.page.locator("#toast")
        toast.evaluate("(toast) => toast.replaceChildren()")
        button.click()
        expect(toast).to_contain_text("is copied")
        with self._scratch() as scratch:
            self.page.keyboard.press("Control+v")
            expect(scratch).not_to_have_value("")
            return scratch.input_value()

    def saved(self, button):
        """The bytes of the file that pressing this button saves."""
        with self.page.expect_download() as download:
            button.click()
        return download.value.path().read_bytes()

    def exported(self, panel, button="CSV"):
        content = self.saved(self.card(panel).get_by_role("button", name=button, exact=True))
        return list(csv.DictReader(io.StringIO(content.decode())))

    def dialog(self):
        """The table's dialog, once it shows what was last chosen."""
        self.page.locator("dialog[open] form[aria-busy=false]").wait_for()
        return self.page.get_by_role("dialog")

    def choose(self, label, option):
        self.dialog().get_by_label(label, exact=True).select_option(label=option)

    def use_table(self):
        self.dialog().get_by_role("button", name="Use these data").click()
        expect(self.page.get_by_role("dialog")).to_be_hidden()
        self.answered()

    @contextmanager
    def _scratch(self):
        self.page.evaluate(SCRATCH)
        yield (scratch := self.page.locator("#scratch"))
        scratch.evaluate("(scratch) => scratch.remove()")

    def _logged(self, message):
        # A refusal's status is logged too, but is no fault of the page.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def _requested(self, request):
        self.requests.append(request)
        if not request.url.startswith(f"{self.url}/"):
            self.faults.append(f"fetched {request.url}")


class Tabs(ExitStack):
    """One tab of each size, for tests to take turns with. `prepare` is called with each new one."""

    def __init__(self, browser, url, prepare=lambda _: None):
        super().__init__()
        self.browser, self.url, self.prepare, self.opened = browser, url, prepare, {}

    @contextmanager
    def take(self, size):
        width = size["viewport"]["width"]
        if width not in self.opened:
            self.opened[width] = self.enter_context(tab(self.browser, self.url, **size))
            self.prepare(self.opened[width])
        taken = self.opened[width]
        taken.reset()
        yield taken
        faults, taken.faults = taken.faults, []
        assert not faults, "\n".join(faults)
        assert taken.page.evaluate("document.documentElement.scrollWidth") <= width


@contextmanager
def tab(browser, url, **options):
    context = browser.new_context(**DESKTOP | options)
    context.add_init_script(SEEDED + NOTING)
    opened = Tab(context, url)
    try:
        yield opened
    finally:
        context.close()
        assert not opened.faults, "\n".join(opened.faults)
