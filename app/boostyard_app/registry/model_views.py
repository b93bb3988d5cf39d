"""Reading the registry: its models, their versions, and the history of their aliases."""

from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from boostyard import registry
from boostyard.specs.base import version_uri
from boostyard.views import Page
from boostyard_app.common.version_records import VersionRecord
from boostyard_app.db.database import Database
from boostyard_app.db.paging import PageRequest, limit_to_page, page, split_page
from boostyard_app.db.registry_tables import Alias, AliasMove, ModelVersion, RegisteredModel
from boostyard_app.jobs.registered_models import find_model, find_version


def get_model(db: Database, project: str, name: str) -> registry.RegisteredModel:
    with db.read() as session:
        return _model_views(session, project, [find_model(session, project, name)])[0]


def list_models(
    db: Database, project: str, page_request: PageRequest
) -> Page[registry.RegisteredModel]:
    """Return a page of the models that have a version, newest first."""
    its_versions = select(ModelVersion.id).filter_by(project=project, name=RegisteredModel.name)
    query = select(RegisteredModel).filter_by(project=project).where(its_versions.exists())
    query = limit_to_page(query, RegisteredModel.seq, page_request, newest_first=True)
    with db.read() as session:
        models, cursor = split_page(session.scalars(query).all(), RegisteredModel.seq, page_request)
        return Page(items=_model_views(session, project, models), next_cursor=cursor)


def get_version(db: Database, project: str, name: str, wanted: int | str) -> registry.ModelVersion:
    with db.read() as session:
        version = find_version(session, project, name, wanted)
        aliases = _aliases_of(session, project, [name])
    return version_view(version, aliases)


def list_versions(
    db: Database, project: str, name: str, page_request: PageRequest
) -> Page[registry.ModelVersion]:
    query = select(ModelVersion).filter_by(project=project, name=name)
    query = limit_to_page(query, ModelVersion.version, page_request, newest_first=True)
    with db.read() as session:
        find_model(session, project, name)
        rows = session.scalars(query).all()
        aliases = _aliases_of(session, project, [name])
    versions, cursor = split_page(rows, ModelVersion.version, page_request)
    return Page(items=[version_view(version, aliases) for version in versions], next_cursor=cursor)


def list_moves(
    db: Database, project: str, name: str, alias: str | None, page_request: PageRequest
) -> Page[registry.AliasMove]:
    def view(move: AliasMove) -> registry.AliasMove:
        return registry.AliasMove.model_validate(move, from_attributes=True)

    query = select(AliasMove).filter_by(project=project, name=name)
    if alias is not None:
        query = query.filter_by(alias=alias)
    with db.read() as session:
        find_model(session, project, name)
        return page(session, query, AliasMove.seq, page_request, view, newest_first=True)


def version_view(version: ModelVersion, aliases: Sequence[Alias]) -> registry.ModelVersion:
    """Return the view of a version, given all the aliases of its model."""
    return registry.ModelVersion(
        name=version.name,
        version=version.version,
        uri=version_uri(version.name, version.version),
        bytes=version.booster["ubj"].bytes,
        sha256=version.booster["ubj"].sha256,
        aliases=[alias.alias for alias in aliases if alias.version == version.version],
        job_id=version.job_id,
        key_id=version.key_id,
        created_at=version.created_at,
        **dict(VersionRecord.parse(version.record).lineage),
    )


def alias_view(move: AliasMove) -> registry.Alias:
    return registry.Alias.model_validate(move, from_attributes=True)


def _aliases_of(session: Session, project: str, names: Sequence[str]) -> Sequence[Alias]:
    query = select(Alias).where(Alias.project == project, Alias.name.in_(names))
    return session.scalars(query.order_by(Alias.alias)).all()


def _model_views(
    session: Session, project: str, models: Sequence[RegisteredModel]
) -> list[registry.RegisteredModel]:
    names = [model.name for model in models]
    query = select(ModelVersion.name, func.max(ModelVersion.version)).group_by(ModelVersion.name)
    query = query.where(ModelVersion.project == project, ModelVersion.name.in_(names))
    latest = dict(session.execute(query).all())
    by_name = {
        model.name: registry.RegisteredModel(
            name=model.name,
            latest_version=latest.get(model.name),
            aliases={},
            created_at=model.created_at,
        )
        for model in models
    }
    for alias in _aliases_of(session, project, names):
        by_name[alias.name].aliases[alias.alias] = alias_view(alias.move)
    return list(by_name.values())
