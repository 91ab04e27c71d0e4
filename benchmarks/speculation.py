"""How many tokens a step n-gram speculation would give on real traces.

    python -m benchmarks.speculation TRACES TOKENIZER

A drafted token is accepted as often as the model samples it, so replaying traces gives the rate.
"""

import argparse

from confsft import cpu_build
from confsft.problems import read_rows

MATCHED = range(4, 1, -1)  # vLLM's prompt_lookup_max down to its prompt_lookup_min.


def steps(tokens: list[int], drafted: int) -> int:
    """As vLLM does, draft what followed the first earlier sight of the longest matching ending."""
    first_seen: dict[tuple[int, ...], int] = {}
    written = count = 0
    while written < len(tokens):
        endings = (tuple(tokens[max(written - size, 0) : written]) for size in MATCHED)
        source = next((first_seen[ending] for ending in endings if ending in first_seen), written)
        draft = tokens[source : min(source + drafted, written)]
        pairs = enumerate(zip(draft, tokens[written : written + drafted], strict=False))
        accepted = next((n for n, (guess, token) in pairs if guess != token), len(draft))
        for end in range(written, written + accepted + 1):
            for size in MATCHED:
                if end >= size:
                    first_seen.setdefault(tuple(tokens[end - size : end]), end)
        written, count = written + accepted + 1, count + 1
    return count


def main(traces: str, tokenizer: str) -> None:
    cpu_build.mend_imports()
    from transformers import AutoTokenizer

    encode = AutoTokenizer.from_pretrained(tokenizer).encode
    completions = [encode(row["text"], verbose=False) for row in read_rows(traces)]
    tokens = sum(map(len, completions))
    print(f"{len(completions)} traces, {tokens:,} tokens")
    for drafted in (1, 2, 4, 8):
        rate = tokens / sum(steps(each, drafted) for each in completions)
        print(f"{drafted} drafted: {rate:.2f} tokens a step")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", help="rows with a `text`")
    parser.add_argument("tokenizer", help="that of the model that wrote them")
    main(**vars(parser.parse_args()))
