"""A server that speaks OpenAI's chat protocol, with faults to switch on. It reads the colour in an image's middle."""

import base64
import contextlib
import io
import json
import math
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from generators import scene
from PIL import Image

COLOURS = ("red", "green", "blue")


def painted(colour, seed):
    image = scene(seed, 48)
    image.paste(colour, (16, 16, 32, 32))
    return image


def colour_of(image):
    return COLOURS[np.argmax(image.getpixel((image.width // 2, image.height // 2)))]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, document, **headers):
        content = json.dumps(document).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(content)

    def do_GET(self):
        self.reply(200, {"data": [{"id": "seer"}]})

    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        picture, text = request["messages"][0]["content"]
        server.questions.append(text["text"])
        server.keys.add(self.headers["Authorization"])
        time.sleep(server.delay)
        if error := server.error(len(server.questions), request):
            message = {"error": {"message": error[1]}}
            return self.reply(error[0], message, retry_after_ms=1, Location=f"{server.url}/elsewhere")
        image = Image.open(io.BytesIO(base64.b64decode(picture["image_url"]["url"].partition(",")[2])))
        server.metadata |= image.info
        tokens = server.answer(image, text["text"])
        choice = {"message": {"role": "assistant", "content": max(tokens, key=tokens.get)}}
        if request.get("logprobs"):
            top = [{"token": token, "logprob": math.log(chance)} for token, chance in tokens.items()]
            choice["logprobs"] = {"content": [top[0] | {"top_logprobs": top}]}
        self.reply(200, {"choices": [choice]})


def by_colour(image, question):
    """Yes has 0.8 in three spellings, and no 0.1. Or the reverse, if the question names another colour."""
    is_right = all(colour == colour_of(image) for colour in COLOURS if colour in question)
    likely, unlikely = ("Yes", "No") if is_right else ("No", "Yes")
    return {likely: 0.5, f" {likely.lower()}": 0.2, f"Ġ{likely.upper()}": 0.1, unlikely: 0.1, "Not": 0.1}


@contextlib.contextmanager
def chat_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.questions, server.keys = f"http://127.0.0.1:{server.server_port}/v1", [], set()
        server.delay, server.error, server.answer, server.metadata = 0, lambda *_: None, by_colour, {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
