"""The tables of the console's users."""

from sqlalchemy.orm import Mapped, mapped_column

from cadnode.store.tables.base import Base


class User(Base):
    """A console user. There is no password until their one-time link is used."""

    __tablename__ = "users"

    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    password_hash: Mapped[str | None]


class Credential(Base):
    """A session, an API token or a one-time link. Only the secret's hash is kept."""

    __tablename__ = "credentials"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str]
    user_name: Mapped[str | None]  # none for the link that makes the first administrator
    expires_at: Mapped[float]


class LoginAttempt(Base):
    """A recent attempt to log in, which counts towards a lock."""

    __tablename__ = "login_attempts"

    id: Mapped[int] = mapped_column(primary_key=True)
    name_sha256: Mapped[str]  # a password is often typed as the name
    address: Mapped[str]
    made_at: Mapped[float]
