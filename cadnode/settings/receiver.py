"""The settings of the DICOM receiver."""

from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from cadnode.settings.values import AeTitle, Amount, Count, Name, Port, Seconds, SettingsSection, TlsFiles, is_loopback

Network = Annotated[IPv4Network | IPv6Network, BeforeValidator(lambda text: ip_network(str(text).strip()))]

_NETWORK_MAX_STUDY_AGE_DAYS = 30


class Caller(SettingsSection):
    """A modality or PACS that may connect to the node."""

    ae_title: AeTitle
    address: Network
    silent: bool = False  # its studies are read, but no result is sent

    def matches_address(self, address: str) -> bool:
        """Returns whether the IP address `address` is in the caller's network."""
        parsed = ip_address(address)
        if isinstance(parsed, IPv6Address) and parsed.ipv4_mapped:
            parsed = parsed.ipv4_mapped
        return parsed in self.address


class ReceiverSettings(TlsFiles):
    """The receiver's listening address, allowed callers, timeouts and limits."""

    host: Name = "127.0.0.1"
    port: Port = 11112
    ae_title: AeTitle = "CADNODE"
    callers: tuple[Caller, ...] = ()
    quiet_seconds: Seconds = 60
    settle_seconds: Seconds = 0.5
    separate_settle_seconds: Seconds = 10
    timeout_seconds: Seconds = 120
    max_study_age_days: Count | None = Field(None, validate_default=True)
    max_object_mb: Count = 4096
    max_study_objects: Count = 1000
    max_associations: Count = 32
    min_free_gb: Amount = 1

    @field_validator("max_study_age_days")
    @classmethod
    def _apply_default_age_limit(cls, days: int | None, info: ValidationInfo) -> int | None:
        """A networked PACS may prefetch priors. Loopback has no limit, so that old sample data is read."""
        return _NETWORK_MAX_STUDY_AGE_DAYS if days is None and not is_loopback(info.data.get("host")) else days

    @model_validator(mode="after")
    def _validate_access_control(self) -> Self:
        if not (self.callers or is_loopback(self.host)):
            raise ValueError("callers: a non-loopback host requires [[receiver.callers]] with ae_title and address")
        if self.ca_file and not self.certificate_file:
            raise ValueError("certificate_file: required with a ca_file")
        return self

    @model_validator(mode="after")
    def _validate_silent_callers(self) -> Self:
        for caller in self.callers:
            if self.is_silent(caller.ae_title) and not caller.silent:
                raise ValueError(f"callers: {caller.ae_title} is silent at one address only. Set silent on each")
        return self

    def is_silent(self, ae_title: str) -> bool:
        """Returns whether no results are sent for the studies of the caller `ae_title`."""
        return any(caller.silent for caller in self.callers if caller.ae_title == ae_title)
