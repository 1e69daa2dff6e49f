"""Make the README's screenshots from the demo's data: `python docs/images/make.py`. Needs Chromium."""

import io
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, sync_playwright

from signaldb_query.auth.sign_ins import sign_in_link
from signaldb_server.demo.data import fill
from signaldb_server.process import Server
from signaldb_server.settings import Settings

HERE = Path(__file__).parent
# Text without coloured fringes scales better, and makes a smaller file.
FLAGS = ["--disable-background-networking", "--disable-lcd-text", "--font-render-hinting=none"]


def save(page: Page, name: str) -> None:
    """With 256 colours, which takes a third of the bytes."""
    shot = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    shot.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1, dither=Image.Dither.NONE).save(
        HERE / name, optimize=True
    )


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("error: chromium is not on PATH")
    with (
        tempfile.TemporaryDirectory() as scratch,
        Server(Settings(data_dir=Path(scratch), port=0, otlp_http_port=0, otlp_grpc_port=0)) as server,
    ):
        assert server.first_key
        fill(server.api_url, server.otlp_http_url, server.first_key)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
            page = browser.new_page(viewport={"width": 1440, "height": 964})
            page.goto(server.api_url + sign_in_link(server.store, server.first_key, "/evals/compare"))
            save(page, "compare.png")
            page.goto(server.api_url + str(page.locator("[data-row] a").first.get_attribute("href")))
            page.set_viewport_size({"width": 1440, "height": 770})
            save(page, "case.png")


if __name__ == "__main__":
    main()
