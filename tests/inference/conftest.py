from tests.inference.stand_in import traces  # noqa: F401
