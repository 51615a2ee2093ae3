"""Fixed sets of names that several layers share. The command line imports this, so it must stay light."""

from typing import Literal

Protocol = Literal["lavad", "official", "vera"]
VeraStep = Literal["retrieval", "smoothing", "rounding", "position_weights"]
VideoScore = Literal["max", "allocated", "predicted"]
Split = Literal["train", "validation", "test"]
DigitScorer = Literal["flat", "generated"]
