"""Which columns a job reads, so that a fault in any other column does not fail the job."""

from collections.abc import Collection, Sequence

from boostyard.specs import DataSpec


class UsedColumns:
    """Tells the readers of file formats what a job will do with a column, by the column's name.

    `model_features` are the feature names of the input model, and `kept_columns` are the columns
    that a predict job copies to its output.
    """

    def __init__(
        self, data: DataSpec, model_features: Sequence[str], kept_columns: Sequence[str]
    ) -> None:
        roles = [name for names in data.roles().values() for name in names]
        encoded = [*roles, *(data.features or []), *model_features]
        self.wanted = [*encoded, *kept_columns]
        """The columns that every file must have."""
        self.verbatim = set(kept_columns) - set(encoded)
        """The columns that are only copied to the output, and so stay as they are written."""
        self._required = {*self.wanted, *data.filtered_columns(), *data.split_columns()}
        self.named = {*self._required, *data.exclude, *data.categorical}
        """The columns that the spec or the model names, even to exclude or filter them."""
        self._excluded = set(data.exclude)
        self._default_features: set[str] | None = set() if data.features or model_features else None
        """The columns that are features without being named. None stands for every column."""

    def __contains__(self, name: str) -> bool:
        is_feature = self._default_features is None or name in self._default_features
        return name in self._required or (is_feature and name not in self._excluded)

    def note_columns_of_set(self, names: Collection[str]) -> None:
        """Record a set's columns. The first set decides: extra columns of others are not read."""
        if self._default_features is None:
            self._default_features = set(names)
