"""Creating, listing and revoking API keys, and authenticating a request's secret."""

import hashlib
import secrets

import structlog
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from boostyard import views
from boostyard.specs import KeySpec
from boostyard.views import Role
from boostyard_app.access import projects
from boostyard_app.access.callers import Caller
from boostyard_app.common.errors import Forbidden, NotFound, Unauthorized
from boostyard_app.db.database import Database, lock_cluster, now
from boostyard_app.db.paging import PageRequest, page
from boostyard_app.db.tables import DEFAULT_PROJECT, Key
from boostyard_app.storage import folders

_ANY_KEY = select(Key.seq).limit(1)
_ACTIVE_KEY_BY_HASH = select(Key.project, Key.role, Key.id).where(
    Key.sha256 == bindparam("sha256"), Key.revoked_at.is_(None)
)

log = structlog.get_logger()


def any_exists(db: Database) -> bool:
    """Return whether any key was ever created. Revoked keys count too."""
    return bool(db.fetch_all(_ANY_KEY))


def authenticate(db: Database, secret: str) -> Caller:
    """Return the caller whose key has this secret, or raise `Unauthorized`.

    The result is never cached, so that revoking a key takes effect at once on every replica.
    """
    rows = db.fetch_all(_ACTIVE_KEY_BY_HASH, sha256=_hash(secret))
    if not rows:
        raise Unauthorized("invalid_key", "This API key is unknown, or has been revoked.")
    return Caller(rows[0].project, rows[0].role, rows[0].id)


def create(db: Database, caller: Caller, spec: KeySpec) -> views.NewKey:
    """Create a key, and return it with its secret, which cannot be retrieved later."""
    project = spec.project or caller.project
    if not caller.may_see(project) or not caller.role.includes(spec.role):
        message = "An admin makes keys for their own project only, and no operator's key."
        raise Forbidden("role_too_low", message)
    secret = f"byk_{secrets.token_urlsafe(32)}"
    with db.write() as session:
        lock_cluster(session)
        key = _add(session, secret, project, spec.role, spec.name)
    log.info("key made", made=key.id, project=project, role=spec.role)
    return views.NewKey(**_view(key).model_dump(), secret=secret)


def create_first(db: Database, secret: str) -> None:
    """Create an operator's key with the secret from `BOOSTYARD_FIRST_KEY`, if no key exists.

    Revoked keys count as existing, so that restarting the service does not bring back a first key
    that has been revoked.
    """
    with db.write() as session:
        lock_cluster(session)
        if not session.scalar(_ANY_KEY):
            _add(session, secret, DEFAULT_PROJECT, Role.OPERATOR, "BOOSTYARD_FIRST_KEY")


def list_keys(db: Database, caller: Caller, page_request: PageRequest) -> views.Page[views.Key]:
    query = select(Key)
    if caller.role is not Role.OPERATOR:
        query = query.where(Key.project == caller.project)
    with db.read() as session:
        return page(session, query, Key.seq, page_request, _view, newest_first=True)


def revoke(db: Database, caller: Caller, key_id: str) -> None:
    with db.write() as session:
        key = session.scalar(select(Key).where(Key.id == key_id))
        if key is None or not caller.may_see(key.project):
            # The message does not repeat `key_id`, because users sometimes pass the secret by
            # mistake.
            raise NotFound("key_not_found", "There is no such key. Give its id, as in key_1a2b.")
        if not caller.role.includes(key.role):
            raise Forbidden("role_too_low", "Only an operator revokes an operator's key.")
        key.revoked_at = key.revoked_at or now(session)
    log.info("key revoked", revoked=key.id)


def _add(session: Session, secret: str, project: str, role: Role, name: str | None) -> Key:
    key = Key(
        id=folders.new_id("key"),
        sha256=_hash(secret),
        name=name,
        project=projects.get_or_create(session, project).name,
        role=role,
        created_at=now(session),
    )
    session.add(key)
    return key


def _hash(secret: str) -> str:
    # Secrets are long and random, so a slow password hash would add no protection.
    return hashlib.sha256(secret.encode()).hexdigest()


def _view(key: Key) -> views.Key:
    return views.Key.model_validate(key, from_attributes=True)
