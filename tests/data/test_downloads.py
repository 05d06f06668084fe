import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from rich.console import Console

import pc_adv
from pc_adv.clouds.data import published
from pc_adv.data.downloads import Download, cache_folder
from pc_adv.support import terminal
from tests.clouds.layouts import write_pointnet_layout


@pytest.fixture
def archive(tmp_path):
    folder, buffer = write_pointnet_layout(tmp_path / "source"), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for path in folder.iterdir():
            file.write(path, f"modelnet40_ply_hdf5_2048/{path.name}")
    return buffer.getvalue()


@pytest.fixture
def server(archive, monkeypatch):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            body = b"<html>Sign in</html>" if self.path == "/page" else archive
            self.send_response(404 if self.path == "/gone" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if self.path == "/cut" else body)

        def log_message(self, *_):
            pass

    def download(*paths):
        urls = tuple(f"http://127.0.0.1:{httpd.server_port}{path}" for path in paths)
        return Download("modelnet40", urls, "sha256:" + hashlib.sha256(archive).hexdigest())

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield download, requests
        httpd.shutdown()


def test_a_name_is_downloaded_once_with_a_bar_from_the_first_address_that_works(server, monkeypatch):
    download, requests = server
    screen = io.StringIO()
    monkeypatch.setattr(terminal, "console", Console(file=screen, force_terminal=True, _environ={"TERM": "xterm"}))
    monkeypatch.setitem(published.DOWNLOADS, "modelnet40", download("/gone", "/good", "/never"))
    first, second = pc_adv.load_data("modelnet40"), pc_adv.load_data("ModelNet40")
    assert requests == ["/gone", "/good"]
    assert len(first) == 5
    np.testing.assert_array_equal(first.inputs(), second.inputs())
    assert "100%" in screen.getvalue()


@pytest.mark.parametrize(("path", "cause"), [("/page", "checksum"), ("/cut", "IncompleteRead"), ("/gone", "404")])
def test_a_bad_download_is_refused_and_leaves_nothing(server, path, cause):
    with pytest.raises(pc_adv.InputError, match=f"{cause}.*`data`"):
        server[0](path).fetch()
    assert not list(cache_folder().iterdir())
