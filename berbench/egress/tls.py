"""The one part of a TLS connection that a tunnel can read: whom the client asks for."""

import ssl
from collections.abc import Iterator
from contextlib import suppress

_HANDSHAKE = b"\x16"
_MAX_HELLO_BYTES = 64 * 1024


def read_hello(chunks: Iterator[bytes]) -> tuple[bytes, str | None]:
    """The bytes taken from `chunks`, and the server they name, if they are TLS and name one.

    Raises ValueError for a hello that cannot be read.
    """
    taken = next(chunks, b"")
    if not taken.startswith(_HANDSHAKE):
        return taken, None
    names: list[str | None] = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = lambda _connection, name, _context: names.append(name)
    incoming = ssl.MemoryBIO()
    parser = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    chunk = taken
    with suppress(ssl.SSLError):  # always in the end, for want of a certificate
        while chunk and not names and len(taken) <= _MAX_HELLO_BYTES:
            incoming.write(chunk)
            try:
                parser.do_handshake()
            except ssl.SSLWantReadError:
                if names:
                    break
                chunk = next(chunks, b"")
                taken += chunk
    if not names:
        raise ValueError("its TLS hello cannot be read")
    return taken, names[0]
