"""Finding a registered model, for a job that takes it and for the routes in `registry`.

Another project's model gets the same error as a missing one, so its existence is not revealed.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from boostyard.spelling import listing
from boostyard_app.common.errors import NotFound
from boostyard_app.db.registry_tables import Alias, ModelVersion, RegisteredModel


def find_model(session: Session, project: str, name: str) -> RegisteredModel:
    model = session.scalar(select(RegisteredModel).filter_by(project=project, name=name))
    if model is None:
        raise NotFound("model_not_found", f"There is no registered model {name!r}.")
    return model


def find_alias(session: Session, project: str, name: str, alias: str) -> Alias:
    if found := session.get(Alias, (project, name, alias)):
        return found
    find_model(session, project, name)
    others = sorted(session.scalars(select(Alias.alias).filter_by(project=project, name=name)))
    hint = f"It has {listing(others)}." if others else "It has none yet."
    raise NotFound("alias_not_found", f"The model {name!r} has no alias {alias!r}. {hint}")


def find_version(session: Session, project: str, name: str, wanted: int | str) -> ModelVersion:
    """Return the version that has the number `wanted`, or that the alias `wanted` names."""
    if isinstance(wanted, str) and not wanted.isdecimal():
        wanted = find_alias(session, project, name, wanted).version
    number = int(wanted)
    query = select(ModelVersion).filter_by(project=project, name=name, version=number)
    if version := session.scalar(query):
        return version
    last = find_model(session, project, name).versions_registered
    hint = "It was deleted." if number <= last else f"The last one registered is {last}."
    raise NotFound("version_not_found", f"The model {name!r} has no version {number}. {hint}")
