import pytest

pytest.register_assert_rewrite("tests.support.faults", "tests.support.ledger")
