"""The time from a step of a drag in the playground until the frame with its new bands and estimates, on each model."""

import argparse

import httpx
import numpy as np

from amortix.tables import format_table
from tests.browsers import DESKTOP, launched
from tests.processes import amortix_server

WARM_UP = 3
# The axes hold still during a drag, so the bands' shapes change only with a new answer.
WATCH = """() => {
    const bands = () => [...document.querySelectorAll(".data :is(.outer, .shades path)")].map((each) => each.outerHTML);
    const before = String(bands());
    window.elapsed = new Promise((resolve) => {
        const moved = ({ timeStamp }) => {
            const observer = new MutationObserver(() => {
                if (String(bands()) === before) return;
                observer.disconnect();
                setTimeout(() => resolve(performance.now() - timeStamp));
            });
            observer.observe(document.querySelector(".data"), { subtree: true, attributeFilter: ["d"] });
        };
        addEventListener("pointermove", moved, { once: true, capture: true });
    });
}"""


def drag_times(page, steps):
    """Each step follows the last answer at once, so the draws and curves of that one are still under way."""
    points = page.locator(".point")
    box = points.nth(points.count() // 2).bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    times = []
    for step in range(WARM_UP + steps):
        page.evaluate(WATCH)
        page.mouse.move(x + 4 + step % 5, y - 4 - 2 * step)  # No context comes twice, so none is cached.
        times.append(page.evaluate("window.elapsed"))
    page.mouse.up()
    return times[WARM_UP:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--models", help="A folder of further models.")
    options = parser.parse_args()
    rows = []
    with amortix_server(*["--models", options.models] * bool(options.models)) as server, launched() as browser:
        page = browser.new_page(**DESKTOP)
        for card in httpx.get(f"{server.url}/v1/models", trust_env=False).json()["models"]:
            page.goto(f"{server.url}/#/models/{card['name']}")
            page.locator(".model-page[aria-busy=false]", has=page.locator("h1", has_text=card["name"])).wait_for()
            median, slow = np.quantile(drag_times(page, options.steps), [0.5, 0.9])
            rows.append([f"{card['name']}@{card['version']}", f"{median:.0f}", f"{slow:.0f}"])
    print(format_table(["model", "median, ms", "90th percentile"], rows, 1))


if __name__ == "__main__":
    main()
