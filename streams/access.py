"""Who may do what."""

from typing import Literal

from pydantic import BaseModel

Right = Literal["send", "read", "administer"]


class Token(BaseModel):
    pass
