"""A server on loopback that answers the schema registry's two look-ups, and Avro to go with it."""

import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import fastavro


def avro(schema, value, named=()):
    known, data = {}, io.BytesIO()
    for each in named:
        fastavro.parse_schema(each, known)
    fastavro.schemaless_writer(data, fastavro.parse_schema(schema, known), value)
    return data.getvalue()


def framed(schema_id, body):
    return b"\0" + schema_id.to_bytes(4) + body


def record_schema(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }


class FakeRegistry:
    def __init__(self, credentials=None):
        self.status = 200  # any other is given to every request
        self._credentials, self._answers = credentials, {}
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = registry._answer(self.path, self.headers["Authorization"])
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def register(self, schema, subject="value", **others):
        """Returns its id."""
        schema_id = len(self._answers) + 1
        for path in f"/schemas/ids/{schema_id}", f"/subjects/{subject}/versions/1":
            self._answers[path] = {"schema": json.dumps(schema), **others}
        return schema_id

    def _answer(self, path, authorization):
        if self.status != 200:
            return self.status, {"error_code": self.status}
        if self._credentials:
            token = base64.b64encode(self._credentials.encode()).decode()
            if authorization != f"Basic {token}":
                return 401, {"error_code": 401}
        if answer := self._answers.get(path.partition("?")[0]):
            return 200, answer
        return 404, {"error_code": 40403 if path.startswith("/schemas/") else 404}
