from tests.translation.fixtures import echo_translator, model  # noqa: F401
