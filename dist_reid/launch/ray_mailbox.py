"""Carries news from Ray's workers to the driver, and a stop request back.

It is an actor, and has this module to itself so that its process does not import torch.
"""

import asyncio
from typing import Any


class Mailbox:
    def __init__(self) -> None:
        self._letters: list[tuple[str, Any]] = []
        self._stop = asyncio.Event()

    async def post(self, subject: str, content: Any) -> None:
        self._letters.append((subject, content))

    async def collect(self, stop: bool) -> list[tuple[str, Any]]:
        if stop:
            self._stop.set()
        letters, self._letters = self._letters, []
        return letters

    async def until_stopped(self) -> None:
        await self._stop.wait()
