"""Text and token ids in the middle of a sequence, without transformers."""

import codecs
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from tokenizers import Tokenizer

from confsft.records import Point, Tokens

Ids: TypeAlias = Tokens | Iterable[int]

# Byte-level vocabularies spell a visible byte as itself, and the others from U+0100 upwards.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF_LETTER = {chr(byte): byte for byte in _VISIBLE} | {
    chr(0x100 + rank): byte for rank, byte in enumerate(sorted({*range(256)} - {*_VISIBLE}))
}
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


class Vocabulary:
    """A tokenizer for text that continues other text: no BOS, no EOS and no leading space."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        spec = json.loads(tokenizer.to_str()) | {"truncation": None, "padding": None}
        for stage in ("normalizer", "pre_tokenizer", "decoder"):
            spec[stage] = _without_leading_space(spec[stage])
        self._tokenizer = Tokenizer.from_str(json.dumps(spec))
        self._byte_level = "ByteLevel" in json.dumps(spec["decoder"])
        self._added = {token["id"]: token["content"] for token in spec["added_tokens"]}
        self._special = {token["id"] for token in spec["added_tokens"] if token["special"]}
        self._spellings: dict[int, bytes] = {}

    def to_json(self) -> str:
        """As a `tokenizer.json`."""
        return str(self._tokenizer.to_str())

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, ids: Ids) -> str:
        """The text of `ids`, special tokens included."""
        return b"".join(self.spell(ids)).decode(errors="replace")

    def spell(self, ids: Ids) -> list[bytes]:
        """Each token's UTF-8 bytes, which can begin or end inside a character."""
        tokens = ids.tolist() if isinstance(ids, np.ndarray) else list(ids)
        for token in set(tokens).difference(self._spellings):
            self._spellings[token] = self._spelling(token)
        return [self._spellings[token] for token in tokens]

    def is_special(self, token: int) -> bool:
        return token in self._special

    def _spelling(self, token: int) -> bytes:
        if token in self._added:
            return str(self._added[token]).encode()
        # Embeddings are padded past the vocabulary, and a weak model can sample the padding.
        name = self._tokenizer.id_to_token(token) or ""
        if self._byte_level and all(letter in _BYTE_OF_LETTER for letter in name):
            return bytes(_BYTE_OF_LETTER[letter] for letter in name)
        if fallback := _FALLBACK_BYTE.fullmatch(name):
            return bytes.fromhex(fallback[1])
        return str(self._tokenizer.decode([token])).encode()


def _without_leading_space(stage: Any) -> Any:
    """Drop the space that sentencepiece-style tokenizers put before a text, and take off again."""
    match stage:
        case {"type": "Prepend"} | {"type": "Strip", "start": _}:
            return None
        case {"type": "Metaspace"}:
            return stage | {"prepend_scheme": "never"}
        case {"type": "ByteLevel", "add_prefix_space": True}:
            return stage | {"add_prefix_space": False}
        case {"type": "Sequence"}:
            (key,) = stage.keys() - {"type"}
            return stage | {key: [*filter(None, map(_without_leading_space, stage[key]))]}
    return stage


class Transcript:
    """The text of a growing run of tokens, and the way between its offsets and token positions.

    It only ever grows: a character joins `text` once its last byte has come.
    """

    def __init__(self, vocabulary: Vocabulary, ids: Ids = ()) -> None:
        self.text = ""
        self.tokens = 0
        self._vocabulary = vocabulary
        self._unfinished = b""
        # The places where one token and one character end together.
        self._positions = [0]
        self._offsets = [0]
        self.extend(ids)

    def extend(self, ids: Ids) -> None:
        pieces, offset = [], len(self.text)
        for spelling in self._vocabulary.spell(ids):
            data = self._unfinished + spelling
            piece, used = codecs.utf_8_decode(data, "replace", False)
            pieces.append(piece)
            offset += len(piece)
            self.tokens += 1
            self._unfinished = data[used:]
            if not self._unfinished:
                self._positions.append(self.tokens)
                self._offsets.append(offset)
        self.text += "".join(pieces)

    def point_at(self, offset: int) -> Point:
        """The point whose tokens and lead spell `text[:offset]`."""
        index = bisect_right(self._offsets, offset) - 1
        return Point(self._positions[index], self.text[self._offsets[index] : offset])

    def tokens_through(self, offset: int) -> int:
        """How many tokens it takes to write `text[:offset]`."""
        index = bisect_left(self._offsets, offset)
        return self._positions[index] if index < len(self._positions) else self.tokens

    def offset_after(self, position: int) -> int:
        """The length of the first `position` tokens' text, rounded up to a whole token."""
        index = bisect_left(self._positions, position)
        return self._offsets[index] if index < len(self._offsets) else len(self.text)

    def offset_of(self, point: Point) -> int:
        return self.offset_after(point.position) + len(point.lead)
