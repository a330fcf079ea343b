# Transformer-Base, which is what every default in the schema describes. Needs --data.
{}
