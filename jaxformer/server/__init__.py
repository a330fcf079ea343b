"""`jaxformer serve`: LibreTranslate's HTTP API and a web page. It needs the `serve` extra."""
