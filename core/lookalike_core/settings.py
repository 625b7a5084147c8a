"""Settings, read from `LOOKALIKE_*` environment variables."""

import os
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from lookalike_core.errors import InvalidRequest


def _get_default_home() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "lookalike")


class Settings(BaseSettings):
    """The field `name` is read from `LOOKALIKE_NAME`. docs/deploy.md describes each setting."""

    model_config = SettingsConfigDict(env_prefix="LOOKALIKE_", env_ignore_empty=True, frozen=True, extra="ignore")

    home: Path = Field(default_factory=_get_default_home)
    database_url: str | None = Field(None, repr=False)
    broker_url: str | None = Field(None, repr=False)
    workers: int | None = Field(None, ge=0, le=1024)
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    lease_seconds: float = Field(20, ge=1)
    decode_seconds: float = Field(60, gt=0)
    update_servers: bool = True

    @field_validator("home")
    @classmethod
    def _resolve_home(cls, home: Path) -> Path:
        return home.expanduser().resolve()

    def to_environment(self) -> dict[str, str]:
        """Return the environment variables that pass these settings to another process."""
        return {f"LOOKALIKE_{name.upper()}": str(value) for name, value in self.model_dump(exclude_none=True).items()}


def load_settings(**overrides: Any) -> Settings:
    """Read the settings from the environment. Each of `overrides` that is not None takes precedence."""
    try:
        return Settings(**{name: value for name, value in overrides.items() if value is not None})
    except ValidationError as error:
        raise create_settings_error(error) from None


def create_settings_error(error: ValidationError) -> InvalidRequest:
    """Return an error that names the invalid variables in `error`, without their values, which may be secret."""
    details = "; ".join(f"LOOKALIKE_{str(detail['loc'][0]).upper()}: {detail['msg']}" for detail in error.errors())
    return InvalidRequest(f"{details}. Correct or unset it.")
