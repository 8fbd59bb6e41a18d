"""Voila, `jupysweep ui` and marimo in headless Chromium. Each runs all its cells as the page loads."""

import re
import textwrap

from rigs.lab import NOTEBOOK, Lab


class _Page(Lab):
    def _wait_for_notebook(self):
        pass

    def __exit__(self, kind, *rest):
        if kind:
            self.screenshot("failure.png")
            print(self.page.locator("body").inner_text(), self.server_log(), self.page_errors)
        super().__exit__(kind, *rest)

    def click(self, name, nth=0):
        self.page.get_by_role("button", name=name, exact=True).nth(nth).click()

    def shows(self, text):
        self.page.locator(".js-live").get_by_text(text).locator("visible=true").first.wait_for()


class Voila(_Page):
    def _command(self, token):
        self.url = f"http://127.0.0.1:{self._port}/?token={token}"
        address = ["--Voila.ip=127.0.0.1", f"--port={self._port}", f"--token={token}"]
        return [self._python, "-m", "voila", NOTEBOOK, "--no-browser", *address]


class UI(_Page):
    def __init__(self, sweeps, *flags, **options):
        super().__init__([], **options)
        self._flags = [f"--root={sweeps}", *flags]

    def _command(self, token):
        return [self._python, "-m", "jupysweep", "ui", f"--port={self._port}", *self._flags]

    def _wait_for_server(self):
        super()._wait_for_server()
        self.wait_until(lambda: "Ctrl-C" in self.server_log(), "its address")
        self.url = re.search(r"http://\S+", self.server_log())[0]


class Marimo(_Page):
    def _command(self, token):
        cells = (
            f"@app.cell\ndef _():\n{textwrap.indent(each, '    ')}\n    return\n" for each in self._cells
        )
        (self.root / "app.py").write_text("import marimo\napp = marimo.App()\n\n" + "\n".join(cells))
        self.url = f"http://127.0.0.1:{self._port}/?access_token={token}"
        address = ["--host=127.0.0.1", f"--port={self._port}", f"--token-password={token}"]
        homes = [f"XDG_{each}_HOME={self._home}" for each in ("CONFIG", "STATE", "CACHE")]
        return [
            "env",
            *homes,
            self._python,
            "-m",
            "marimo",
            "run",
            "app.py",
            "--headless",
            "--token",
            *address,
        ]
