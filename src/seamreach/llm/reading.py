"""Reads a streamed answer's bytes as they come."""

from seamreach.net import READ_ERRORS, Response, salvage


async def read_next(response: Response) -> bytes:
    """All that has arrived, once any has. Empty at the end, whether the body was whole, broken or closed."""
    content = response.content
    if content.at_eof():
        return b""
    pieces = content._buffer
    try:
        while not (pieces or content.is_eof() or content.exception()):
            await content._wait("read_next")
        # aiohttp keeps a piece for each HTTP chunk, and runs its parser again for each that it hands over. Providers
        # send a chunk for each delta, so in a burst that would be a third of all the work.
        if len(pieces) > 1:
            pieces.append(salvage(response))
        return content.read_nowait()
    except (*READ_ERRORS, RuntimeError):  # aiohttp raises the last for a response that was closed
        return salvage(response)
