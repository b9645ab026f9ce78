"""Texts as one compressed value: a prompt, or in a very long run a program and its diff.

The value is the zlib stream of a JSON list of them. Its preset dictionary is the JSON of the
run's first program, of which most descendants keep a good part.
"""

import json
import zlib


class Compressor:
    def __init__(self, first_program: str) -> None:
        self._dictionary = json.dumps(first_program).encode()

    def pack(self, *texts: str) -> bytes:
        stream = zlib.compressobj(3, memLevel=5, zdict=self._dictionary)  # Little memory is quick.
        return stream.compress(json.dumps(texts).encode()) + stream.flush()

    def unpack(self, data: bytes) -> list[str]:
        return json.loads(zlib.decompressobj(zdict=self._dictionary).decompress(data))
