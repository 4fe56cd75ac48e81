"""The places where ctxfold runs. Each relays to the engine and holds no policy."""
