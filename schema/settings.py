"""Settings, from flags, `OGIVE_*` variables and one TOML file, in that order of precedence."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from ogive.models.bank import ScoreType

from .access import Token
from .evaluation_settings import EvaluationSettings
from .kafka_security import KafkaSecurity
from .mapping import Mapping

MAX_SCALES = 10_000

Share = Annotated[float, Field(gt=0, lt=1)]


class ScaleSettings(BaseModel):
    """How one scale measures."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    bank: Path | None = None
    score_type: ScoreType = "grade"
    estimates: Annotated[int, Field(ge=1, le=10)] = 5
    diversity: Annotated[float, Field(ge=0)] = 0.1
    rat: Literal["posterior", "paper"] = "posterior"
    false_alarm_rate: Share = 0.05
    page_points: Annotated[float, Field(ge=0, le=100)] = 3
    lower_is_better: bool = False
    max_unrepeated_items: Annotated[int, Field(ge=2, le=400_000)] = 100_000
    reference_judge: str | None = None
    anchors: list[str] = []
    watch: Annotated[list[str], Field(max_length=100)] | None = None
    session_gap_minutes: Annotated[float, Field(gt=0)] = 60

    selector: Literal["fisher", "random", "kl", "maat"] = "fisher"
    target_success: Share | None = None
    skill_shares: Annotated[dict[str, Annotated[float, Field(gt=0)]], Field(max_length=60)] = {}
    exposure_cap: Share | None = None
    strata: Annotated[int, Field(ge=1, le=20)] = 1
    new_item_share: Annotated[float, Field(ge=0, le=1)] = 0.1

    min_items: Annotated[int, Field(ge=1, le=10**9)] = 1
    max_items: Annotated[int, Field(ge=1, le=10**9)] | None = None
    max_se: Annotated[float, Field(gt=0)] | None = None
    reliability: Share | None = None
    cut: float | None = None
    cut_confidence: Annotated[float, Field(gt=0.5, lt=1)] = 0.95


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="OGIVE_", env_nested_delimiter="__", extra="forbid", hide_input_in_errors=True
    )

    config: Path | None = None

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    url: str | None = None
    data: Path = Path("ogive-data")
    bank: Path | None = None
    text_model: str | None = None
    id_retention_days: Annotated[float, Field(gt=0)] = 30  # always met: ids are kept as long as their subject
    history_limit: Annotated[int, Field(ge=100)] = 1_000_000
    settle_after_seconds: Annotated[float, Field(ge=0)] = 2
    run_idle_seconds: Annotated[float, Field(gt=0)] = 600
    cache_megabytes: Annotated[int, Field(gt=0)] = 1024
    webhook: HttpUrl | None = Field(None, repr=False)
    alertmanager: Annotated[list[HttpUrl], NoDecode] = Field([], repr=False)
    mapping: Mapping | None = None
    evaluations: dict[str, Any] = {}  # as `EvaluationSettings` reads it

    tokens: dict[str, Token] = {}
    token: SecretStr | None = None
    expire_after_days: Annotated[float, Field(gt=0)] | None = None

    kafka: str | None = None
    kafka_security: KafkaSecurity = KafkaSecurity()
    redis: str | None = Field(None, repr=False)
    redis_prefix: Annotated[str, Field(pattern=r"^[^{}]+$")] = "ogive"
    group: str = "ogive"
    start: Literal["earliest", "latest"] = "earliest"
    new_store: bool = False
    responses_topic: str = "ogive.responses"
    source_topic: str | None = None
    decisions_topic: str = "ogive.decisions"
    alerts_topic: str = "ogive.alerts"
    rejected_topic: str = "ogive.rejected"
    partitions: Annotated[int, Field(ge=1)] = 8
    session_timeout: Annotated[float, Field(gt=0)] = 10

    defaults: ScaleSettings = ScaleSettings()
    scales: dict[str, ScaleSettings] = {}

    @field_validator("alertmanager", mode="before")
    @classmethod
    def _split_urls(cls, urls: object) -> object:
        """A password may hold a comma too."""
        return re.split(r",\s*(?=https?://)", urls) if isinstance(urls, str) else urls

    @field_validator("evaluations")
    @classmethod
    def _check_evaluations(cls, setting: dict[str, Any]) -> dict[str, Any]:
        EvaluationSettings.parse(setting)
        return setting

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url and "@" in url:
            raise ValueError("the service's address may hold no password: give it as `token`")
        return url

    @model_validator(mode="after")
    def _check_scales(self) -> "Settings":
        own = self.responses_topic, self.decisions_topic, self.alerts_topic, self.rejected_topic
        if self.source_topic in own:
            raise ValueError(f"`source_topic` is {self.source_topic}, to which the service itself writes")
        for name in ["", *self.scales]:
            scale, place = self.of_scale(name), f"scales.{name}" if name else "defaults"
            if scale.strata > 1 and scale.max_items is None:
                raise ValueError(f"`{place}.strata` needs `max_items`, to divide the test into stages")
            if scale.max_items is not None and scale.min_items > scale.max_items:
                raise ValueError(f"`{place}.min_items` is above `max_items`")
        return self

    @property
    def public_url(self) -> str:
        """Where clients, and the links in alerts, reach the service."""
        return (self.url or f"http://{self.host}:{self.port}").rstrip("/")

    def of_scale(self, name: str) -> ScaleSettings:
        """The scale's own settings over `defaults`. A scale that names no bank uses the top-level one."""
        own = self.scales[name].model_dump(exclude_unset=True) if name in self.scales else {}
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
    """Reads the settings as the commands do: keywords first, then `OGIVE_*` variables, then the TOML file.

    Args:
        **flags: Any setting, by its name. None counts as not given. `config` names the TOML file.

    Returns:
        The checked settings, for `Engine(settings=...)`.

    Raises:
        ValueError: The file is not TOML, or settings are unknown or out of range. Each bad one is named.
        OSError: The file cannot be read.

    >>> from ogive.streams import load_settings
    >>> load_settings(scales={"algebra": {"max_items": 20}}).of_scale("algebra").max_items
    20
    """
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"the settings file is not valid TOML: {error}") from None
    except ValidationError as error:
        raise ValueError(
            "; ".join(_describe(fault["loc"], fault["msg"]) for fault in error.errors())
        ) from None


def _describe(place: tuple[int | str, ...], problem: str) -> str:
    problem = problem.removeprefix("Value error, ").replace(
        "Extra inputs are not permitted", "no such setting"
    )
    return f"setting `{'.'.join(map(str, place))}`: {problem}" if place else problem
