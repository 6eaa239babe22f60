"""A real JupyterLab on localhost, and a headless Chromium that drives it."""

import contextlib
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from polymagic.runtime import cache

ROOT = Path(__file__).parents[2]
PATIENCE = 60_000
_FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"
# Nothing that would ask the network for news, and every cell in the page.
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


def chromium():
    names = filter(None, [os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"])
    return next(filter(None, map(shutil.which, names)), None)


@contextlib.contextmanager
def _server(home):
    for name, values in _SETTINGS.items():
        file = home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    folders = {f"JUPYTER_{name}_DIR": home / name.lower() for name in ("CONFIG", "DATA", "RUNTIME")}
    folders |= {
        "JUPYTERLAB_SETTINGS_DIR": home / "settings",
        "JUPYTERLAB_WORKSPACES_DIR": home / "workspaces",
    }
    shutil.copytree(ROOT / "polymagic/notebook/labextension", home / "path/labextensions/polymagic")
    token = secrets.token_hex(16)
    environment = {
        **os.environ,
        **folders,
        "IPYTHONDIR": home / "ipython",
        cache.VARIABLE: home / "cache",
        "PYTHONPATH": ROOT,
        "JUPYTER_PATH": home / "path",
        "JUPYTER_TOKEN": token,
    }
    options = "--no-browser --allow-root --ip=127.0.0.1 --expose-app-in-browser --LabApp.extension_manager=readonly --LabApp.news_url=None"
    command = [sys.executable, "-m", "jupyterlab", *options.split(), f"--ServerApp.root_dir={home}"]
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log, stdin=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + PATIENCE / 1000
        while not (
            found := re.search(r"(http://127.0.0.1:\d+)/lab", text := (home / "server.log").read_text())
        ):
            assert server.poll() is None and time.monotonic() < deadline, text
            time.sleep(0.1)
        yield found[1], token
    finally:
        server.send_signal(signal.SIGTERM)
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()


class Lab:
    """One open notebook. `errors` has what the browser's console and the page have complained of."""

    def __init__(self, page, address):
        self.page, self.errors, self.elsewhere = page, [], []
        page.set_default_timeout(PATIENCE)
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on(
            "request", lambda r: r.url.startswith((address, "blob:", "data:")) or self.elsewhere.append(r.url)
        )

    def command(self, name, **args):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, args]
        )

    def wait_for_kernel(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )

    def typed(self, number, start, keys):
        """Type at the end of a cell that has the text `start`, and return its text. "\t" stands for Ctrl+/."""
        cell = self.put(number, start)
        cell.locator(".cm-content").press("Control+End")
        for key in keys:
            self.page.keyboard.press({"\n": "Enter", "\t": "Control+/"}.get(key, key))
        return self.page.evaluate(
            "jupyterapp.shell.currentWidget.content.activeCell.model.sharedModel.getSource()"
        )

    def run(self, number, source):
        """Put this in a cell and run it. The answer is the cell."""
        cell = self.put(number, source)
        self.command("notebook:run-cell")
        return cell

    def put(self, number, source):
        self.page.evaluate(
            """([number, source]) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.activeCellIndex = number;
                notebook.activeCell.model.sharedModel.setSource(source);
            }""",
            [number, source],
        )
        return self.page.locator(".jp-CodeCell").nth(number)

    def explorer(self, number, source):
        for old in self.page.locator(".polymagic").all():
            old.evaluate("node => node.dataset.old = true")
        found = self.run(number, source).locator(".polymagic:not([data-old])")
        found.wait_for()
        return found

    def settle(self, explorer):
        """Wait for Python's answer, and for the dots to come to rest."""
        self.page.wait_for_function(
            "root => root.ariaBusy !== 'true' && !root.querySelector('[data-moving]')",
            arg=explorer.element_handle(),
        )

    def open_tab(self, explorer, name):
        explorer.get_by_role("tab", name=name).click()
        self.settle(explorer)

    def theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name.title()}")
        self.page.locator(f"body[data-jp-theme-name='JupyterLab {name.title()}']").wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")


@contextlib.contextmanager
def lab(home, cells=4, scale=1):
    from playwright.sync_api import sync_playwright

    empty = {"cell_type": "code", "source": "", "metadata": {}, "outputs": [], "execution_count": None}
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [{**empty, "id": f"cell{k}"} for k in range(cells)]
    (home / "test.ipynb").write_text(
        json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5})
    )
    with _server(home) as (address, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium(), args=_FLAGS.split())
        page = browser.new_page(viewport={"width": 1400, "height": 1700}, device_scale_factor=scale)
        found = Lab(page, address)
        page.goto(f"{address}/lab/tree/test.ipynb?token={token}")
        found.wait_for_kernel()
        found.run(0, "%load_ext polymagic\nimport numpy as np")
        yield found
        browser.close()
