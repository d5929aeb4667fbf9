"""Real Chromium on the playground, for tests and for the README's picture."""

import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
DESKTOP = {"viewport": {"width": 1360, "height": 900}}
PHONE = {"viewport": {"width": 375, "height": 740}, "has_touch": True, "is_mobile": True}
PATIENCE_MS = 90_000
SEEDED = "{ let state = 1; Math.random = () => (state = (state * 48271) % 2147483647) / 2147483647; }"

expect.set_options(timeout=PATIENCE_MS)


def program():
    return next((name for name in PROGRAMS if shutil.which(name)), PROGRAMS[0])


@contextmanager
def chromium(path=None):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path or shutil.which(program()), args=QUIET)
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
        self.page.on("pageerror", lambda error: self.faults.append(error.stack))
        self.page.on("console", self._logged)
        self.page.on("request", self._requested)

    def open(self, model):
        self.page.goto(f"{self.url}/#/models/{model}")
        expect(self.page.get_by_role("heading", level=1)).to_contain_text(model)
        return self.settle()

    def settle(self):
        """Waits until every answer is on the page."""
        self.page.locator(".workbench[aria-busy=false]").wait_for()
        return self.page

    def last(self, route):
        """The body of the newest request to this route."""
        return next(r.post_data_json for r in reversed(self.requests) if r.url.endswith(f"/{route}"))

    def tokens(self, name):
        """What the page last said of this variable, once it has settled."""
        self.settle()
        return [token for token in self.last("sample")["context"] if token["var"] == name]

    def click(self, name, within=None):
        (self.card(within) if within else self.page).get_by_role("button", name=name, exact=True).click()
        self.settle()

    def card(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def figures(self, latent, kind="estimate"):
        """The median and the 90% interval, as they are printed."""
        text = self.card(latent).locator(f".{kind}").text_content().replace("\N{MINUS SIGN}", "-").replace(",", "")
        return [float(number) for number in re.findall(r"-?\d[\d.]*(?:e-?\d+)?", text)]

    def drag(self, locator, right, down=0, drop=True):
        locator.scroll_into_view_if_needed()
        x, y = centre(locator)
        self.page.mouse.move(x, y)
        self.page.mouse.down()
        self.page.mouse.move(x + right, y + down, steps=2)
        if drop:
            self.page.mouse.up()
        self.settle()

    def _logged(self, message):
        # A refusal's status is logged too, but is no fault of the page.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def _requested(self, request):
        self.requests.append(request)
        if not request.url.startswith(f"{self.url}/"):
            self.faults.append(f"fetched {request.url}")


@contextmanager
def tab(browser, url, **options):
    context = browser.new_context(**DESKTOP | options)
    context.add_init_script(SEEDED)
    opened = Tab(context, url)
    try:
        yield opened
    finally:
        context.close()
        assert not opened.faults, "\n".join(opened.faults)
