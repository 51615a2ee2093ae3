"""Read the probabilities of set answers from the log-probabilities that an endpoint gives."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

# OpenAI, vLLM and Ollama all list at most 20 tokens.
ASKING_FOR_LOGPROBS = {"logprobs": True, "top_logprobs": 20}
LEAST_PROBABILITY = 1e-12
AROUND_A_WORD = ' \n"*:'


class Position(NamedTuple):
    """One token of a reply, and the probability of each of the likeliest in its place."""

    token: str
    alternatives: list[tuple[str, float]]


def positions_of(choice: Any) -> list[Position]:
    """Return a reply's tokens, or none if it has no log-probabilities in the protocol's form."""
    try:
        positions = [
            Position(
                str(each["token"]),
                # llama.cpp writes null for a probability of 0.
                [
                    (str(top["token"]), math.exp(min(top["logprob"], 0)))
                    for top in each["top_logprobs"]
                    if top["logprob"] is not None and not math.isnan(top["logprob"])
                ],
            )
            for each in choice["logprobs"]["content"]
        ]
    except (LookupError, TypeError):
        return []
    return positions if any(position.alternatives for position in positions) else []


def answer_logprobs(position: Position, answers: Sequence[str]) -> list[float] | None:
    """Return the log-probability that each answer starts here, or None if no listed token starts any.

    An answer that is listed in no letter case gets half of the most that it could have.
    """
    found = dict.fromkeys(answers, 0.0)
    for token, probability in position.alternatives:
        word = token.strip(AROUND_A_WORD)
        begun = (
            [word] if word in found else [answer for answer in answers if word and answer.startswith(word)]
        )
        if len({answer.casefold() for answer in begun}) == 1:  # "Y" may begin two spellings, but of one word.
            found[begun[0]] += probability
    if not any(found.values()):
        return None
    listed = [probability for _, probability in position.alternatives]
    unlisted = max(min(*listed, 1 - sum(listed)) / 2, LEAST_PROBABILITY)
    words = {answer.casefold() for answer in answers if found[answer]}
    return [math.log(found[a] or (LEAST_PROBABILITY if a.casefold() in words else unlisted)) for a in answers]
