"""Moving and deleting aliases. Each change is also added to the model's history."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard import registry
from boostyard.specs import AliasSpec
from boostyard.specs.base import version_uri
from boostyard_app.access.callers import Caller
from boostyard_app.common.errors import Conflict
from boostyard_app.db.database import Database, now
from boostyard_app.db.registry_tables import Alias, AliasMove
from boostyard_app.jobs.registered_models import find_alias, find_version
from boostyard_app.registry import gate
from boostyard_app.registry.locks import changing_registry
from boostyard_app.registry.model_views import alias_view
from boostyard_app.storage.objects import Storage
from boostyard_app.webhooks import events


def promote(
    db: Database,
    storage: Storage,
    caller: Caller,
    name: str,
    alias: str,
    spec: AliasSpec,
    idempotency_key: str | None,
) -> registry.Alias:
    """Point the alias at the spec's version, if the spec's `expect` and `gate` allow that."""
    project = caller.project
    move = AliasMove(
        project=project,
        name=name,
        alias=alias,
        version=spec.version,
        idempotency_key=idempotency_key,
        request=spec.model_dump(mode="json", exclude_defaults=True),
        key_id=caller.key_id,
    )
    evaluation = spec.gate and gate.read(db, storage, project, spec.gate.evaluation)
    with changing_registry(db, caller) as session:
        if original := _original_of(session, move):
            return alias_view(original)
        new = find_version(session, project, name, spec.version)
        current = session.get(Alias, (project, name, alias))
        move.previous_version = current.version if current else None
        _check_expectation(move, spec.expect)
        if spec.gate and evaluation:
            present = find_version(session, project, name, current.version) if current else None
            move.gate = gate.judge(spec.gate, evaluation, new, present).model_dump(mode="json")
        if current and current.version == new.version:
            return alias_view(current.move)

        move.moved_at = now(session)
        row = current or Alias(project=project, name=name, alias=alias)
        row.version, row.move = new.version, move
        session.add(row)
        view = alias_view(move)
        data = view.model_dump(mode="json") | {
            "project": project,
            "uri": version_uri(name, new.version),
            "sha256": new.booster["ubj"].sha256,
        }
        events.record(session, project, "model.promoted", data, move.moved_at)
    return view


def delete(db: Database, caller: Caller, name: str, alias: str) -> None:
    with changing_registry(db, caller) as session:
        current = find_alias(session, caller.project, name, alias)
        session.delete(current)
        session.add(
            AliasMove(
                project=caller.project,
                name=name,
                alias=alias,
                previous_version=current.version,
                key_id=caller.key_id,
                moved_at=now(session),
            )
        )


def _original_of(session: Session, move: AliasMove) -> AliasMove | None:
    """Return the move that an earlier request with `move`'s idempotency key made, if any."""
    if move.idempotency_key is None:
        return None
    query = select(AliasMove).filter_by(project=move.project, idempotency_key=move.idempotency_key)
    original = session.scalar(query)
    request = move.name, move.alias, move.request
    if original and (original.name, original.alias, original.request) != request:
        raise Conflict(
            "idempotency_conflict",
            f"This Idempotency-Key moved the alias {original.alias!r} of {original.name!r} to "
            f"version {original.version}, with a different request. Use a new key.",
        )
    return original


def _check_expectation(move: AliasMove, expect: int | None) -> None:
    if expect is None or expect == (move.previous_version or 0):
        return
    found = f"names version {move.previous_version}" if move.previous_version else "does not exist"
    error = Conflict(
        "alias_conflict",
        f"The alias {move.alias!r} {found}, but expect is {expect}. See who moved it in "
        f"/v1/models/{move.name}/history.",
    )
    error.details = {"version": move.previous_version}
    raise error
