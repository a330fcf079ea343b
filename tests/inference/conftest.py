from tests.inference.fake_executables import compiled, copy_sources, make_engine  # noqa: F401
