"""Makes the README's picture: `python tests/playground_picture.py`."""

import io
from pathlib import Path

from browsers import launched, tab
from PIL import Image
from processes import amortix_server

PICTURE = Path(__file__).parents[1] / "docs/images/playground.png"
WINDOW = {"width": 1400, "height": 900}


def main():
    with (
        amortix_server() as server,
        launched() as browser,
        tab(browser, server.url, viewport=WINDOW, device_scale_factor=1.25) as user,
    ):
        page = user.open("epidemic", exact=True)
        user.click("Prior", "gamma")
        user.type("Derived quantity", "R0 = beta / gamma")
        user.settle().evaluate("document.activeElement.blur(), scrollTo(0, 0)")
        page.mouse.move(0, 0)
        latents = page.locator(".latents").bounding_box()
        clip = {"x": 0, "y": 0, "width": WINDOW["width"], "height": latents["y"] + latents["height"] + 13}
        picture = Image.open(io.BytesIO(page.screenshot(clip=clip, full_page=True)))
    picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3).save(PICTURE, optimize=True)
    print(f"{PICTURE}: {PICTURE.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
