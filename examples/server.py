"""A VQA server that answers concurrent requests in batches. It needs `pip install fastapi uvicorn`.

    python examples/server.py runs/vqa
    curl --data-binary @photo.jpg "http://127.0.0.1:8000/answer?question=what+is+this"

An image comes only as the request's body. A path or URL from a client would let it read any file or address.
"""

import argparse
import asyncio
import io
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from PIL import Image

import vlp_hf

MAX_BYTES = 10_000_000
MAX_PIXELS = 50_000_000
MAX_BATCH = 16
MAX_WAITING = 256


async def read_photo(request):
    photo = bytearray()
    async for chunk in request.stream():
        photo += chunk
        if len(photo) > MAX_BYTES:
            raise HTTPException(413, f"The image is over {MAX_BYTES:,} bytes.")
    try:
        width, height = Image.open(io.BytesIO(photo), formats=["JPEG", "PNG", "WEBP"]).size  # from its header alone
    except (OSError, Image.DecompressionBombError):
        raise HTTPException(400, "The body must be a JPEG, PNG or WebP image.") from None
    if width * height > MAX_PIXELS:
        raise HTTPException(413, f"The image has over {MAX_PIXELS:,} pixels.")
    return bytes(photo)


def answer_each(pipe, items):
    """Each item's answers, or its own error, so that a bad request does not fail the others in its batch."""
    try:
        return pipe(items)
    except Exception as error:
        return [error] if len(items) == 1 else [answer_each(pipe, [item])[0] for item in items]


def build_server(pipe):
    waiting = asyncio.Queue(MAX_WAITING)

    async def answer_batches():
        """A batch is whatever arrived while the last one ran, so a lone request waits for nothing."""
        while True:
            batch = [await waiting.get()]
            while len(batch) < MAX_BATCH and not waiting.empty():
                batch.append(waiting.get_nowait())
            results = await asyncio.to_thread(answer_each, pipe, [item for item, _ in batch])
            for (_, reply), result in zip(batch, results, strict=True):
                if not reply.cancelled():
                    reply.set_result(result)

    @asynccontextmanager
    async def lifespan(_):
        worker = asyncio.create_task(answer_batches())
        yield
        worker.cancel()

    server = FastAPI(lifespan=lifespan)

    @server.post("/answer")
    async def answer(request: Request, question: str):
        item = {"image": await read_photo(request), "question": question}
        if waiting.full():
            raise HTTPException(503, "Too many requests are waiting. Try again.")
        reply = asyncio.get_running_loop().create_future()
        waiting.put_nowait((item, reply))
        result = await reply
        if isinstance(result, vlp_hf.InputError):
            raise HTTPException(400, str(result))
        if isinstance(result, Exception):
            raise result
        return result

    return server


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a VQA model's folder or Hub id")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    uvicorn.run(build_server(vlp_hf.pipeline("vqa", args.model, batch_size=MAX_BATCH)), port=args.port)
