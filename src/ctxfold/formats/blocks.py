"""What Anthropic, Bedrock and Gemini share: a step's results are blocks of one user message."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from ctxfold.core.items import Item, Json, Role
from ctxfold.formats.base import Format
from ctxfold.formats.harness import attribute_reminders
from ctxfold.formats.parts import Parts


class BlockFormat(Format):
    blocks_field = "content"
    results_lead = True
    """Whether the provider refuses a result that comes after other content."""

    @abstractmethod
    def _is_result(self, block: Json) -> bool: ...

    @abstractmethod
    def _read_result(self, block: Json, index: int) -> Item: ...

    @abstractmethod
    def _read_block(self, parts: Parts, block: Json, where: str) -> None:
        """Take a block that is neither a call nor a result."""

    @abstractmethod
    def _rewrite_result(self, block: Json, item: Item) -> Json: ...

    @abstractmethod
    def _rewrite_rest(self, blocks: list[Json], item: Item) -> list[Json]: ...

    def patch(self, message: Json, items: Sequence[Item]) -> Json:
        blocks, content = self._blocks(message), []
        for item in items:
            if item.role == "result":
                block = blocks[item.part]
                content.append(self._rewrite_result(block, item) if item.is_rewritten else block)
                content += filter(self._is_mark, blocks[item.part + 1 : item.part + 2])
            else:
                rest = [blocks[index] for index in self._rest(blocks)]
                content += self._rewrite_rest(rest, item) if item.is_rewritten else rest
        return {**message, self.blocks_field: content}

    def gather(self, messages: Sequence[Json]) -> Json | None:
        if any(self.turn(message) != "user" for message in messages):
            return None
        blocks = self.merge(messages)[self.blocks_field]
        rest = set(self._rest(blocks))
        order = sorted(range(len(blocks)), key=rest.__contains__)
        return {**messages[-1], self.blocks_field: [blocks[index] for index in order]}

    def merge(self, messages: Sequence[Json]) -> Json:
        blocks = [block for message in messages for block in self._blocks(message)]
        return {**messages[0], self.blocks_field: blocks}

    def _blocks(self, message: Json) -> list[Any]:
        blocks: list[Any] = message.get(self.blocks_field) or []
        return blocks

    def _is_mark(self, block: Json) -> bool:
        """Tell whether a block is only a cache mark, which belongs to the block before it."""
        return False

    def _parts(self, role: Role) -> Parts:
        return Parts(role)

    def _rest(self, blocks: list[Json]) -> list[int]:
        """Return where the blocks are that are neither results nor their marks."""
        return [
            index
            for index, block in enumerate(blocks)
            if not self._is_result(blocks[index - 1] if index and self._is_mark(block) else block)
        ]

    def _read_input(self, blocks: list[Json], role: Role) -> list[Item]:
        """Read a message that is not the assistant's."""
        items = [self._read_result(b, i) for i, b in enumerate(blocks) if self._is_result(b)]
        if len(items) < len(blocks) or not items:
            items += self._read_rest(blocks, role, items)
        for item in items:
            attribute_reminders(item)
        return items

    def _read_rest(self, blocks: list[Json], role: Role, results: list[Item]) -> list[Item]:
        rest, parts = self._rest(blocks), self._parts(role)
        if self.results_lead and results and rest and rest[0] < results[-1].part:
            results[-1].repair = "came after other content and was moved before it"
        for index in rest:
            self._read_block(parts, blocks[index], f"{self.blocks_field}[{index}]")
        return [parts.item()] if rest or not results else []
