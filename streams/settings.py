"""Settings, from flags, `OGIVE_*` variables and one TOML file, in that order of precedence."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_settings import BaseSettings, InitSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict

from ..models.bank import ScoreType


class ScaleSettings(BaseModel):
    """How one scale measures."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    bank: Path | None = None
    score_type: ScoreType = "grade"
    estimates: Annotated[int, Field(ge=1, le=10)] = 5
    diversity: Annotated[float, Field(ge=0)] = 0.1
    false_alarm_rate: Annotated[float, Field(gt=0, lt=1)] = 0.05


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OGIVE_", env_nested_delimiter="__", extra="forbid")

    config: Path | None = None

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    url: str | None = None
    data: Path = Path("ogive-data")
    bank: Path | None = None
    id_retention_days: Annotated[float, Field(gt=0)] = 30
    cache_megabytes: Annotated[int, Field(gt=0)] = 1024

    kafka: str | None = None
    redis: str | None = None
    redis_prefix: Annotated[str, Field(pattern=r"^[^{}]+$")] = "ogive"
    group: str = "ogive"
    start: Literal["earliest", "latest"] = "earliest"
    responses_topic: str = "ogive.responses"
    decisions_topic: str = "ogive.decisions"
    alerts_topic: str = "ogive.alerts"
    rejected_topic: str = "ogive.rejected"
    partitions: Annotated[int, Field(ge=1)] = 8
    session_timeout: Annotated[float, Field(gt=0)] = 10

    defaults: ScaleSettings = ScaleSettings()
    scales: dict[str, ScaleSettings] = {}

    @property
    def public_url(self) -> str:
        """Where clients, and the links in alerts, reach the service."""
        return (self.url or f"http://{self.host}:{self.port}").rstrip("/")

    def of_scale(self, name: str) -> ScaleSettings:
        """The scale's own settings over `defaults`. A scale that names no bank uses the top-level one."""
        own = self.scales.get(name, ScaleSettings()).model_dump(exclude_unset=True)
        return self.defaults.model_copy(update={"bank": self.defaults.bank or self.bank, **own})

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        file = init_settings().get("config") or env_settings().get("config")
        from_file = tomllib.loads(Path(file).read_text("utf-8-sig")) if file else {}
        return init_settings, env_settings, InitSettingsSource(settings_cls, from_file)


def load_settings(**flags: Any) -> Settings:
    """Reads the settings; a flag that is None was not given. Raises `ValueError` naming each bad one."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"the settings file is not valid TOML: {error}") from None
    except ValidationError as error:
        faults = (f"setting `{'.'.join(map(str, e['loc']))}`: {e['msg']}" for e in error.errors())
        raise ValueError("; ".join(faults)) from None
