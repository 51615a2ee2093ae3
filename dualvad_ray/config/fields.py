"""The kinds of value that several sections of the settings have."""

from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    field_validator,
)

Text = Annotated[str, Field(min_length=1)]
Sentence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
OneOrMore = BeforeValidator(
    lambda written: [written] if written and isinstance(written, str) else written or ()
)
Share = Annotated[float, Field(ge=0, le=1)]
# A list may also be written a,b,c, which needs no quotes in a shell.
CommaList = BeforeValidator(lambda v: [part.strip() for part in v.split(",")] if isinstance(v, str) else v)


def _is_a_shape(corners: tuple[float, ...]) -> tuple[float, ...]:
    is_box = len(corners) == 4 and corners[0] < corners[2] and corners[1] < corners[3]
    if not is_box and (len(corners) < 6 or len(corners) % 2):
        raise ValueError(
            "a mask or a zone is left,top,right,bottom, or x,y for each of three or more corners"
        )
    return corners


def _as_shapes(written: Any) -> Any:
    """Take one mask as well as a list of them, which may also be written with semicolons between."""
    if isinstance(written, str):
        return written.split(";")
    is_one = (
        isinstance(written, list | tuple)
        and written
        and all(
            isinstance(item, int | float) or (isinstance(item, str) and "," not in item) for item in written
        )
    )
    return [written] if is_one else written or ()


Mask = Annotated[tuple[Share, ...], CommaList, AfterValidator(_is_a_shape)]
Masks = Annotated[tuple[Mask, ...], BeforeValidator(_as_shapes)]


class Section(BaseModel):
    """A group of settings. It cannot be changed, and it refuses a name that it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*")
    @classmethod
    def _fits_64_bits(cls, value: object, about: ValidationInfo) -> object:
        if isinstance(value, int) and value >= 2**63 and about.field_name != "seed":
            raise ValueError("the number is too large")
        return value
