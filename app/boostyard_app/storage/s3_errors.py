"""The former home of the functions in `store_errors`."""

from boostyard_app.storage.store_errors import explain, is_denial, is_outage

__all__ = ["explain", "is_denial", "is_outage"]
