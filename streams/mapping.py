"""Where a platform's own records keep the fields of a response."""

from pydantic import BaseModel


class Mapping(BaseModel):
    pass
