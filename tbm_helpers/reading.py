"""The parameters that say how to read a user's files. `Settings` inherits them."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Reading(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    scale: Literal["auto", "plain", "log", "percent", "x1000"] = Field("auto", description="How the maps store J")
