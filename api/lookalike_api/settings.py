"""The HTTP server's settings and limits. docs/http.md describes each of them."""

from typing import Annotated

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from lookalike_core.settings import create_settings_error

MAX_K = 1_000  # The most candidates that pgvector's index examines in one pass.
MAX_OFFSET = 10_000
MAX_EXAMPLES = 16
MAX_UPLOAD_FILES = 100
MAX_SOURCES = 100
MAX_PAGE_SIZE = 1_000  # In rows of a listing.
MAX_THUMBNAIL_SIZE = 2_048  # The longer side, in pixels.


class ApiSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LOOKALIKE_", env_ignore_empty=True, frozen=True, extra="ignore")

    token: SecretStr | None = None
    allowed_hosts: Annotated[frozenset[str], NoDecode] = frozenset()
    max_upload_bytes: int = Field(64_000_000, ge=1)  # Above a RAW file of a 45-megapixel camera.
    max_requests: int = Field(128, ge=1)

    @field_validator("token")
    @classmethod
    def _validate_token_characters(cls, token: SecretStr | None) -> SecretStr | None:
        if token and not all("!" <= char <= "~" for char in token.get_secret_value()):
            raise ValueError("use ASCII letters, digits and punctuation, without spaces")
        return token

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _split_hosts(cls, hosts: object) -> object:
        return hosts.lower().replace(",", " ").split() if isinstance(hosts, str) else hosts


def load_api_settings() -> ApiSettings:
    try:
        return ApiSettings()
    except ValidationError as error:
        raise create_settings_error(error) from None
