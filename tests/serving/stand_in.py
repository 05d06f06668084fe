"""A stand-in for TF Serving: it loads exports in graph mode, and follows the documented REST protocol."""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.json_format import MessageToDict

_PATH = re.compile(r"/v1/models/([^/:]+)(?:/versions/(\d+))?(/metadata|:predict)?")


class StandIn(ThreadingHTTPServer):
    """Serves each `root/NAME/VERSION` on a free loopback port.

    Attributes:
        requests: The client's port and the headers of each.
        sabotage: From a request's number to None, to the status and body that replace its answer, or to "drop".
    """

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.requests, self.sabotage, self._loaded = Path(root), [], lambda number: None, {}
        self.url = f"http://127.0.0.1:{self.server_port}/v1/models"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, path, body):
        name, version, verb = _PATH.fullmatch(path).groups()
        version = version or max((folder.name for folder in (self.root / name).glob("[0-9]*")), key=int, default="0")
        if not (self.root / name / version).is_dir():
            return 404, {"error": f"Could not find any versions of model {name}"}
        session, signatures = self._load(self.root / name / version)
        if verb is None:
            return 200, {"model_version_status": [{"version": version, "state": "AVAILABLE"}]}
        if verb == "/metadata":
            options = {"preserving_proto_field_name": True, "always_print_fields_with_no_presence": True}
            listed = {key: MessageToDict(signature, **options) for key, signature in signatures.items()}
            metadata = {"signature_def": {"signature_def": listed}}
            return 200, {"model_spec": {"name": name, "version": version}, "metadata": metadata}
        request = json.loads(body, object_hook=lambda item: base64.b64decode(item["b64"]) if "b64" in item else item)
        try:
            return 200, _predict(session, dict(signatures)[request.get("signature_name", "serving_default")], request)
        except (KeyError, ValueError, tf.errors.OpError) as error:
            return 400, {"error": str(error)}

    def _load(self, folder):
        if folder not in self._loaded:
            with tf.Graph().as_default():
                session = tf.compat.v1.Session()
                graph = tf.compat.v1.saved_model.loader.load(session, ["serve"], str(folder))
            self._loaded[folder] = session, graph.signature_def
        return self._loaded[folder]


def _predict(session, signature, request):
    given = request["instances"] if "instances" in request else request["inputs"]
    named = given if isinstance(given, dict) else {next(iter(signature.inputs)): given}
    feeds = {tensor.name: named[name] for name, tensor in signature.inputs.items()}
    outputs = session.run({name: tensor.name for name, tensor in signature.outputs.items()}, feeds)
    columns = {name: _as_json(values) for name, values in outputs.items()}
    if len(columns) == 1:
        return {"predictions" if "instances" in request else "outputs": next(iter(columns.values()))}
    if "instances" in request:
        return {"predictions": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]}
    return {"outputs": columns}


def _as_json(values):
    """Floats get just the digits that bring a float32 back, as the server gives them."""
    if values.dtype == object:
        return [value.decode() for value in values]
    return (values.astype(str).astype(float) if values.dtype == np.float32 else values).tolist()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.client_address[1], self.headers))
        answer = self.server.sabotage(len(self.server.requests)) or self.server.answer(self.path, body)
        if answer == "drop":
            self.close_connection = True
            return
        content = json.dumps(answer[1]).encode()
        self.send_response(answer[0])
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass
