"""Chromium and Firefox behind one small interface, for pages on disk. Neither may look up any host."""

import json
import shutil
import socket
import subprocess
import time
from base64 import b64decode
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
FIREFOX_SETTINGS = {"marionette.port": 0, "network.dns.disabled": True, "fission.autostart": False}
START_SECONDS = 120

# The text that is cut off: by the window, or by a box that scrolls or hides what does not fit.
CUT_OFF = """
const cut = each => {
  const box = each.getBoundingClientRect(), frame = each.closest(".scroll") ?? document.documentElement;
  return each.checkVisibility() && (box.left < 0 || box.right > frame.getBoundingClientRect().right + 1);
};
return [...document.querySelectorAll(argument)].filter(cut).map(each => each.textContent);
"""
COLLIDING = """
const boxes = [...document.querySelectorAll(argument)].filter(each => each.checkVisibility())
  .map(each => [each.textContent, each.getBoundingClientRect()]);
const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
return boxes.filter(([, a], index) => boxes.slice(0, index).some(([, b]) => meet(a, b))).map(([text]) => text);
"""


class Browser:
    def each(self, selector, expression="each.innerText"):
        return self.run(f"return [...document.querySelectorAll(argument)].map(each => {expression});", selector)

    def cut_off(self, selector):
        return self.run(CUT_OFF, selector)

    def colliding(self, selector):
        return self.run(COLLIDING, selector)


class Chromium(Browser):
    def __init__(self, page):
        self.page, self.complaints = page, []
        page.on("request", lambda request: request.is_navigation_request() or self.complaints.append(request.url))
        page.on("console", lambda message: self.complaints.append(message.text))

    def open(self, path, width):
        self.page.set_viewport_size({"width": width, "height": 800})
        self.page.goto(Path(path).absolute().as_uri())
        assert self.complaints == []

    def run(self, script, argument=None):
        return self.page.evaluate(f"argument => {{ {script} }}", argument)

    def printed(self, path):
        self.open(path, 1280)
        return self.page.pdf(format="A4", margin=dict.fromkeys(("top", "right", "bottom", "left"), "1cm"))


class Firefox(Browser):
    """By Marionette, since Playwright drives only a Firefox of its own making."""

    def __init__(self, connection, folder):
        self.connection, self.folder = connection, folder
        self._receive()
        self.send("NewSession")

    def open(self, path, width):
        """In a frame, since no window can be as narrow as a phone."""
        frame = f'<iframe src="{Path(path).absolute().as_uri()}" width="{width}" height="800" style="border: 0">'
        (self.folder / "frame.html").write_text(f'<body style="margin: 0">{frame}</iframe>')
        self.send("Navigate", url=(self.folder / "frame.html").as_uri())
        self.send("SwitchToFrame", id=0)

    def run(self, script, argument=None):
        return self.send("ExecuteScript", script=f"const argument = arguments[0]; {script}", args=[argument])

    def printed(self, path):
        self.send("Navigate", url=Path(path).absolute().as_uri())
        return b64decode(self.send("Print", page={"width": 21, "height": 29.7}))

    def send(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self.connection.write(b"%d:%b" % (len(message), message))
        self.connection.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result.get("value")

    def _receive(self):
        length = b""
        while (digit := self.connection.read(1)).isdigit():
            length += digit
        return json.loads(self.connection.read(int(length)))


@contextmanager
def chromium():
    program = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        options = [*QUIET, "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield Chromium(driver.chromium.launch(executable_path=program, args=options).new_page())


@contextmanager
def firefox():
    program = shutil.which("firefox-esr") or shutil.which("firefox") or pytest.skip("needs firefox on PATH")
    with TemporaryDirectory(ignore_cleanup_errors=True) as name:
        settings = [f"user_pref({json.dumps(key)}, {json.dumps(value)});\n" for key, value in FIREFOX_SETTINGS.items()]
        Path(name, "user.js").write_text("".join(settings))
        command = [program, "--headless", "--marionette", "--no-remote", "--profile", name]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                port, deadline = Path(name, "MarionetteActivePort"), time.monotonic() + START_SECONDS
                while not (port.exists() and port.read_text()):
                    assert process.poll() is None, "Firefox has ended"
                    assert time.monotonic() < deadline, "Firefox does not answer"
                    time.sleep(0.05)
                address = ("127.0.0.1", int(port.read_text()))
                with socket.create_connection(address, START_SECONDS) as link, link.makefile("rwb") as connection:
                    yield Firefox(connection, Path(name))
            finally:
                process.terminate()
